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
    return nullptr;
}

/* SGLang names an adapter BASE:ADAPTER, and lists it as ADAPTER. */
struct model *fleet_find_model(const struct fleet *fleet, struct str name)
{
    struct model *model = fleet_model(fleet, name);
    str_cut(&name, ':');
    return model || !name.len ? model : fleet_model(fleet, name);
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
    for (enum api api = 0; api < API_COUNT; api++)
        if (model->groups[api])
            route_group_free(model->groups[api]);
    list_remove(&model->link);
    free(model->listing);
    free(model);
}

struct model *fleet_new_model(struct fleet *fleet, size_t name_bytes)
{
    bool strict = config_isolates(fleet->config) && fleet->config->isolation == ISOLATION_STRICT;
    struct model *model = calloc(1, sizeof *model + name_bytes);
    if (!model)
        return nullptr;
    list_init(&model->link);
    for (enum api api = 0; api < API_COUNT; api++) {
        if ((api == API_NONE || (strict && api_prefills(api))) &&
            !(model->groups[api] = route_group_new(fleet->route))) {
            model_free(model);
            return nullptr;
        }
    }
    return model;
}

static struct model *add_model(struct fleet *fleet, const struct jvalue *listed, struct str name)
{
    struct model *model = fleet_new_model(fleet, name.len);
    if (!model)
        return nullptr;
    model->name = (struct str){memcpy(model + 1, name.data, name.len), name.len};
    list_append(&fleet->models, &model->link);
    if (!(model->listing = listing_of(listed, name))) {
        model_free(model);
        return nullptr;
    }
    return model;
}

void fleet_describe_models(struct fleet *fleet, const struct jvalue *listed)
{
    JVALUE_EACH (entry, listed) {
        struct model *model = fleet_model(fleet, jvalue_text(jvalue_get(entry, "id")));
        char *listing = model ? listing_of(entry, model->name) : nullptr;
        if (listing) {
            free(model->listing);
            model->listing = listing;
        }
    }
}

/* Moves a worker from the model's groups in `before` to those in `after`: a bit for each. */
static void move_between(struct fleet *fleet, struct model *model, const struct upstream *worker,
                         unsigned before, unsigned after)
{
    for (enum api api = 0; api < API_COUNT; api++) {
        bool member = after >> api & 1;
        if (model->groups[api] && member != (before >> api & 1)) {
            route_group_set(fleet->route, model->groups[api], worker->number, member);
            model->members[api] = member ? model->members[api] + 1 : model->members[api] - 1;
        }
    }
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

bool fleet_set_models(struct fleet *fleet, struct upstream *worker, const struct jvalue *listed,
                      unsigned salted_apis)
{
    if (salted_apis == worker->salted_apis && is_unchanged(worker, listed))
        return false;
    unsigned before = worker->salted_apis | 1u << API_NONE, after = salted_apis | 1u << API_NONE;
    size_t count = 0, room = listed ? MIN(listed->count, (size_t)MODELS_PER_WORKER_MAX) : 0;
    struct model **models = room ? calloc(room, sizeof *models) : nullptr;
    JVALUE_EACH (entry, models ? listed : nullptr) {
        struct str name = jvalue_text(jvalue_get(entry, "id"));
        if (!name.len || count == room)
            continue;
        struct model *model = fleet_model(fleet, name);
        if ((!model && !(model = add_model(fleet, entry, name))) || among(models, count, model))
            continue;
        models[count++] = model;
        move_between(fleet, model, worker,
                     among(worker->models, worker->model_count, model) ? before : 0, after);
    }
    move_between(fleet, fleet->any_model, worker, worker->model_count ? before : 0,
                 count ? after : 0);

    for (size_t i = 0; i < worker->model_count; i++) {
        struct model *model = worker->models[i];
        if (!among(models, count, model))
            move_between(fleet, model, worker, before, 0);
        if (!model->members[API_NONE])
            model_free(model);
    }
    free(worker->models);
    worker->models = models;
    worker->model_count = count;
    worker->salted_apis = salted_apis;
    return true;
}
