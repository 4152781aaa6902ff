#include "bench/workload.h"

#include <stdlib.h>
#include <string.h>

#include "common/random.h"

void workload_free(struct workload *workload)
{
    free(workload->passages);
    free(workload->requests);
    *workload = (struct workload){};
}

/* Returns the array with room for one more, and sets `failed` if there is none. */
static void *grown(struct workload *workload, void *items, size_t count, size_t *capacity,
                   size_t item_bytes)
{
    if (count < *capacity)
        return items;
    size_t wanted = MAX(2 * *capacity, 256);
    void *larger = wanted <= UINT32_MAX ? reallocarray(items, wanted, item_bytes) : nullptr;
    workload->failed |= !larger;
    *capacity = larger ? wanted : *capacity;
    return larger ? larger : items;
}

static uint32_t push_passage(struct workload *workload, struct passage passage)
{
    workload->passages = grown(workload, workload->passages, workload->passage_count,
                               &workload->passage_capacity, sizeof passage);
    if (workload->failed)
        return PASSAGE_ROOT;
    workload->passages[workload->passage_count] = passage;
    return (uint32_t)workload->passage_count++;
}

uint64_t passage_seed(const struct workload *workload, uint32_t parent, uint64_t id)
{
    uint64_t state = random_next(&id) ^ (parent ? workload->passages[parent].seed : 0);
    return random_next(&state);
}

uint32_t workload_add_passage(struct workload *workload, uint32_t parent, uint64_t id,
                              uint32_t tokens, enum passage_role role)
{
    if (!workload->passage_count)
        push_passage(workload, (struct passage){});
    if (workload->failed)
        return PASSAGE_ROOT;
    uint32_t end_tokens = workload->passages[parent].end_tokens + tokens;
    return push_passage(workload, (struct passage){passage_seed(workload, parent, id), parent,
                                                   tokens, end_tokens, role});
}

void workload_add_request(struct workload *workload, struct workload_request request)
{
    workload->requests = grown(workload, workload->requests, workload->request_count,
                               &workload->request_capacity, sizeof request);
    if (!workload->failed)
        workload->requests[workload->request_count++] = request;
}

static int compare_times(const void *left, const void *right)
{
    const struct workload_request *a = left, *b = right;
    if (a->at_us != b->at_us)
        return a->at_us < b->at_us ? -1 : 1;
    return (a->passage > b->passage) - (a->passage < b->passage);
}

void workload_sort(struct workload *workload)
{
    qsort(workload->requests, workload->request_count, sizeof *workload->requests, compare_times);
}

static size_t cut_at(const struct workload *workload, double share)
{
    size_t cut = (size_t)(share * (double)workload->request_count);
    while (workload->closed_loop && cut < workload->request_count && !workload->requests[cut].opens)
        cut++;
    return cut;
}

void workload_slice(struct workload *workload, double from, double to)
{
    size_t first = cut_at(workload, from), end = MAX(cut_at(workload, to), first);
    struct workload_request *requests = workload->requests;
    workload->request_count = end - first;
    memmove(requests, requests + first, workload->request_count * sizeof *requests);
    for (size_t i = workload->request_count; !workload->closed_loop && i--;)
        requests[i].at_us -= requests[0].at_us;
}

static uint32_t shrunk(uint32_t tokens, double factor)
{
    return (uint32_t)(tokens * factor);
}

double workload_fit(struct workload *workload, uint32_t context_tokens)
{
    uint64_t longest = 0;
    for (size_t i = 0; i < workload->request_count; i++)
        longest = MAX(longest, (uint64_t)workload_prompt_tokens(workload, i) +
                                   workload->requests[i].output_tokens);
    if (longest <= context_tokens)
        return 1;

    /* The ends are scaled, so that rounding does not add up. That may leave a passage empty, but
     * never a prompt or an answer, for which two tokens are kept back. */
    double factor = (context_tokens - 2.0) / (double)longest;
    for (size_t i = 1; i < workload->passage_count; i++) {
        struct passage *passage = &workload->passages[i];
        passage->end_tokens = MAX(shrunk(passage->end_tokens, factor), 1);
        passage->tokens = passage->end_tokens - workload->passages[passage->parent].end_tokens;
    }
    for (size_t i = 0; i < workload->request_count; i++)
        workload->requests[i].output_tokens =
            MAX(shrunk(workload->requests[i].output_tokens, factor), 1);
    return factor;
}
