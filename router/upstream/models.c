/* Which workers serve which models. A model exists while any worker lists it. */
#include "router/upstream/fleet.h"

#include <stdlib.h>

#include "common/jwrite.h"

enum { MODELS_PER_WORKER_MAX = 4096 };

struct model *fleet_model(const struct fleet *fleet, struct str name)
{
    LIST_EACH (link, &fleet->models) {
        struct model *model = CONTAINER_OF(link, struct model, link);
        if (str_equal(model->name, name))
            return model;
    }
    return NULL;
}

/* Leaves out the rest, such as `root`, which is a path on the worker. */
static char *listing_of(const struct jvalue *listed, struct str name)
{
    struct str owner = jvalue_text(jvalue_get(listed, "owned_by"));
    struct str parent = jvalue_text(jvalue_get(listed, "parent"));
    int64_t created = 0, context;
    jvalue_int(jvalue_get(listed, "created"), &created);
    json_t *listing =
        json_pack("{s:s%,s:s,s:I,s:s%}", "id", name.data, name.len, "object", "model", "created",
                  (json_int_t)created, "owned_by", owner.data ? owner.data : "", owner.len);
    if (parent.data)
        json_object_set_new(listing, "parent", json_stringn(parent.data, parent.len));
    if (jvalue_int(jvalue_get(listed, "max_model_len"), &context))
        json_object_set_new(listing, "max_model_len", json_integer(context));
    char *text = json_dumps(listing, JSON_COMPACT);
    json_decref(listing);
    return text;
}

static void model_free(struct model *model)
{
    if (model->group)
        route_group_free(model->group);
    list_remove(&model->link);
    free(model->listing);
    free(model);
}

static struct model *model_new(struct fleet *fleet, const struct jvalue *listed, struct str name)
{
    struct model *model = calloc(1, sizeof *model + name.len);
    if (!model)
        return NULL;
    model->name = (struct str){memcpy(model + 1, name.data, name.len), name.len};
    list_append(&fleet->models, &model->link);
    if (!(model->listing = listing_of(listed, name)) ||
        !(model->group = route_group_new(fleet->route))) {
        model_free(model);
        return NULL;
    }
    return model;
}

static bool among(struct model *const *models, size_t count, const struct model *model)
{
    for (size_t i = 0; i < count; i++)
        if (models[i] == model)
            return true;
    return false;
}

static bool is_unchanged(const struct upstream *worker, const struct jvalue *listed)
{
    size_t count = 0;
    JVALUE_EACH (entry, listed)
        if (count == worker->model_count ||
            !str_equal(worker->models[count++]->name, jvalue_text(jvalue_get(entry, "id"))))
            return false;
    return count == worker->model_count;
}

bool fleet_set_models(struct fleet *fleet, struct upstream *worker, const struct jvalue *listed)
{
    if (is_unchanged(worker, listed))
        return false;
    size_t count = 0, room = listed ? MIN(listed->count, (size_t)MODELS_PER_WORKER_MAX) : 0;
    struct model **models = room ? calloc(room, sizeof *models) : NULL;
    JVALUE_EACH (entry, models ? listed : NULL) {
        struct str name = jvalue_text(jvalue_get(entry, "id"));
        if (!name.len || count == room)
            continue;
        struct model *model = fleet_model(fleet, name);
        if ((!model && !(model = model_new(fleet, entry, name))) || among(models, count, model))
            continue;
        models[count++] = model;
        model->workers++;
        route_group_set(fleet->route, model->group, worker->number, true);
    }

    for (size_t i = 0; i < worker->model_count; i++) {
        struct model *model = worker->models[i];
        if (!among(models, count, model))
            route_group_set(fleet->route, model->group, worker->number, false);
        if (!--model->workers)
            model_free(model);
    }
    free(worker->models);
    worker->models = models;
    worker->model_count = count;
    return true;
}
