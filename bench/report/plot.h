/* Draws a chart's frame, axes and lines as SVG that needs no style sheet, font or script. */
#pragma once

#include "common/buf.h"

/* The drawing area, inside an image that has room for a title above and a key to the right. */
enum { PLOT_LEFT = 58, PLOT_RIGHT = 500, PLOT_TOP = 62, PLOT_BOTTOM = 312, PLOT_WIDTH = 640 };

#define PLOT_FAINT "#59636e"

struct axis {
    const char *label;
    double low, high; /* plot_axes() widens them to round numbers */
    bool logarithmic;
};

struct plot {
    struct buf *out;
    struct axis x, y;
    bool pen_down;
};

/* Appends text so that it is only text, in HTML and XML alike. */
void markup_put_text(struct buf *out, struct str text);

void plot_begin(struct plot *plot, const char *title, const char *subtitle);
void plot_end(struct plot *plot);
void plot_axes(struct plot *plot);

/* A value's place in the image. One beyond its axis is put at the edge. */
double plot_x(const struct plot *plot, double value);
double plot_y(const struct plot *plot, double value);

/* `anchor` is "start", "middle" or "end". */
void plot_text(struct plot *plot, double x, double y, const char *anchor, const char *color,
               const char *text);
/* A name, cut to the room beside the drawing area. */
void plot_name(struct plot *plot, double y, const char *name, bool bold);
/* A dashed line at a value of the y axis. */
void plot_goal(struct plot *plot, double value, const char *label);

/* A line with its entry in the key. Series 0 stands out. */
void plot_series_begin(struct plot *plot, size_t series, const char *name);
void plot_series_point(struct plot *plot, double x, double y, bool dotted);
void plot_series_end(struct plot *plot);
