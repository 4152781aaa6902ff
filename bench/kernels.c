/* The verb `kernels`. Its work is in kernels/, which is built only with the cuda back end. */
#include "bench/kernels/kernels.h"
#include "bench/verbs.h"

static const char *const part_names[] = {"attention", "steps", nullptr};

static int run([[maybe_unused]] const bool *parts, struct error *error)
{
#ifdef WARMPATH_CUDA
    if (parts[0] && kernels_time_attention(error))
        return -1;
    return parts[1] ? kernels_time_steps(error) : 0;
#else
    return error_set(error, "this build has no cuda back end");
#endif
}

int verb_kernels(int argc, char **argv)
{
    struct option_list named = {};
    const struct option_spec specs[] = {
        {"part", OPTION_LIST, &named, "NAME", .help = "Only this one (repeats): attention, steps."},
    };
    struct options options = {
        .usage = "warmpath-bench kernels [options]",
        .summary =
            "Times attention and whole steps on the GPU, for a Llama-8B shape with seeded\n"
            "weights, and prints the timing device's steps beside them. It needs 40 GiB of\n"
            "GPU memory. bench/compare/gpu.py adds cuDNN, FlashAttention-2 and transformers.",
        .examples = "  warmpath-bench kernels\n",
        .specs = specs,
        .count = COUNT(specs),
    };
    options_parse_or_exit(&options, argc, argv);
    bool parts[COUNT(part_names)];
    struct error error;
    int status = VERB_BAD_USAGE;
    if (!verb_select(&named, part_names, "part", parts, &error))
        status = run(parts, &error) ? VERB_FAILED : 0;
    if (status)
        verb_complain(&error);
    options_free(&options);
    return status;
}
