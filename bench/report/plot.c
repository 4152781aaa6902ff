#include "bench/report/plot.h"

#include <math.h>
#include <stdio.h>

enum { HEIGHT = 360, KEY_LEFT = PLOT_RIGHT + 12, KEY_STEP = 22, NAME_BYTES_MAX = 16, TICKS = 5 };

#define INK "#1f2328"
#define GRID "#e4e8ec"

/* Dashes tell apart the colours that some readers cannot. */
static const struct {
    const char *color, *dashes;
} pens[] = {
    {"#0b5fd0", "none"}, {"#d9730d", "none"}, {"#8c959f", "5 3"},  {"#cf222e", "none"},
    {"#1a8f5a", "none"}, {"#1a8f5a", "5 3"},  {"#8a4fd3", "none"}, {"#8a4fd3", "5 3"},
    {"#12a5b8", "none"}, {"#8a6a3b", "2 3"},
};

void markup_put_text(struct buf *out, struct str text)
{
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.data[i];
        if (strchr("&<>\"'", byte))
            buf_printf(out, "&#%d;", byte);
        else
            buf_append(out, &byte, 1);
    }
}

void plot_text(struct plot *plot, double x, double y, const char *anchor, const char *color,
               const char *text)
{
    buf_printf(plot->out, "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s' stroke='none'>", x, y,
               anchor, color);
    markup_put_text(plot->out, str_from(text));
    buf_printf(plot->out, "</text>");
}

void plot_name(struct plot *plot, double y, const char *name, bool bold)
{
    struct str clipped = str_clip(str_from(name), NAME_BYTES_MAX);
    char text[NAME_BYTES_MAX + sizeof "…"];
    snprintf(text, sizeof text, "%.*s%s", STR_FMT(clipped), name[clipped.len] ? "…" : "");
    buf_printf(plot->out, "<g font-weight='%d'>", bold ? 600 : 400);
    plot_text(plot, KEY_LEFT + 24, y + 4, "start", INK, text);
    buf_printf(plot->out, "</g>");
}

void plot_begin(struct plot *plot, const char *title, const char *subtitle)
{
    buf_printf(plot->out,
               "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
               "role='img' aria-label='",
               PLOT_WIDTH + 16, HEIGHT, PLOT_WIDTH + 16, HEIGHT);
    markup_put_text(plot->out, str_from(title));
    buf_printf(plot->out, "' font-family='system-ui,Helvetica,Arial,sans-serif' font-size='12'>"
                          "<rect width='100%%' height='100%%' rx='8' fill='#fff'/>"
                          "<g font-size='15' font-weight='600'>");
    plot_text(plot, 16, 26, "start", INK, title);
    buf_printf(plot->out, "</g>");
    plot_text(plot, 16, 44, "start", PLOT_FAINT, subtitle);
    buf_printf(plot->out, "\n");
}

void plot_end(struct plot *plot)
{
    buf_printf(plot->out, "</svg>\n");
}

static double share_along(const struct axis *axis, double value)
{
    value = MIN(MAX(value, axis->low), axis->high);
    return axis->logarithmic ? log(value / axis->low) / log(axis->high / axis->low)
                             : (value - axis->low) / (axis->high - axis->low);
}

double plot_x(const struct plot *plot, double value)
{
    return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * share_along(&plot->x, value);
}

double plot_y(const struct plot *plot, double value)
{
    return PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * share_along(&plot->y, value);
}

/* Moves the ends out to ticks, and returns the step between ticks: a factor if logarithmic. */
static double round_out(struct axis *axis)
{
    if (axis->logarithmic) {
        axis->low = pow(10, floor(log10(axis->low)));
        axis->high = MAX(pow(10, ceil(log10(axis->high))), 10 * axis->low);
        return 10;
    }
    double rough = (axis->high > axis->low ? axis->high - axis->low : 1) / TICKS;
    double power = pow(10, floor(log10(rough))), digit = rough / power;
    double step = power * (digit > 7 ? 10 : digit > 3 ? 5 : digit > 1.5 ? 2 : 1);
    axis->low = step * floor(axis->low / step);
    axis->high = MAX(step * ceil(axis->high / step), axis->low + step);
    return step;
}

static void put_ticks(struct plot *plot, struct axis *axis)
{
    double step = round_out(axis);
    long count =
        lround(axis->logarithmic ? log10(axis->high / axis->low) : (axis->high - axis->low) / step);
    for (int i = 0; i <= count; i++) {
        double value = axis->logarithmic ? axis->low * pow(step, i) : axis->low + i * step;
        char label[32];
        snprintf(label, sizeof label, "%g", value);
        if (axis == &plot->x) {
            double x = plot_x(plot, value);
            buf_printf(plot->out, "<path d='M%.1f %dV%d' stroke='" GRID "'/>", x, PLOT_TOP,
                       PLOT_BOTTOM);
            plot_text(plot, x, PLOT_BOTTOM + 16, "middle", PLOT_FAINT, label);
        } else {
            double y = plot_y(plot, value);
            buf_printf(plot->out, "<path d='M%d %.1fH%d' stroke='" GRID "'/>", PLOT_LEFT, y,
                       PLOT_RIGHT);
            plot_text(plot, PLOT_LEFT - 7, y + 4, "end", PLOT_FAINT, label);
        }
    }
}

void plot_axes(struct plot *plot)
{
    put_ticks(plot, &plot->x);
    put_ticks(plot, &plot->y);
    plot_text(plot, (PLOT_LEFT + PLOT_RIGHT) / 2.0, PLOT_BOTTOM + 35, "middle", INK, plot->x.label);
    buf_printf(plot->out, "<g transform='rotate(-90)'>");
    plot_text(plot, (PLOT_TOP + PLOT_BOTTOM) / -2.0, 20, "middle", INK, plot->y.label);
    buf_printf(plot->out, "</g>\n");
}

void plot_goal(struct plot *plot, double value, const char *label)
{
    double y = plot_y(plot, value);
    buf_printf(plot->out, "<path d='M%d %.1fH%d' stroke='" INK "' stroke-dasharray='1 3'/>",
               PLOT_LEFT, y, PLOT_RIGHT);
    plot_text(plot, PLOT_LEFT + 5, y + 14, "start", PLOT_FAINT, label);
}

void plot_series_begin(struct plot *plot, size_t series, const char *name)
{
    double key_y = PLOT_TOP + 8 + KEY_STEP * (double)series;
    buf_printf(plot->out,
               "<g class='series' fill='none' stroke='%s' stroke-dasharray='%s' "
               "stroke-width='%g' stroke-linejoin='round'><title>",
               pens[series % COUNT(pens)].color, pens[series % COUNT(pens)].dashes,
               series ? 1.4 : 3);
    markup_put_text(plot->out, str_from(name));
    buf_printf(plot->out, "</title>");
    plot_name(plot, key_y, name, !series);
    buf_printf(plot->out, "<path d='M%d %.1fh18", KEY_LEFT, key_y);
    plot->pen_down = false;
}

void plot_series_point(struct plot *plot, double x, double y, bool dotted)
{
    x = plot_x(plot, x);
    y = plot_y(plot, y);
    buf_printf(plot->out, "%c%.1f %.1f", plot->pen_down ? 'L' : 'M', x, y);
    if (dotted)
        buf_printf(plot->out, "m-1.5 0a1.5 1.5 0 0 0 3 0a1.5 1.5 0 0 0-3 0m1.5 0");
    plot->pen_down = true;
}

void plot_series_end(struct plot *plot)
{
    buf_printf(plot->out, "'/></g>\n");
}
