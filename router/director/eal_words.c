#include "router/director/eal_words.h"

#include "common/str.h"

/* The option's argument if `words[0]` is that option, in any of getopt's forms; else null. */
static const char *argument_of(char *const *words, const char *option)
{
    if (!str_starts(str_from(words[0]), option))
        return nullptr;
    const char *rest = words[0] + strlen(option);
    bool is_long = option[1] == '-';
    if (!*rest)
        return words[1];
    return !is_long ? rest : *rest == '=' ? rest + 1 : nullptr;
}

int eal_words_make(struct eal_words *eal, char **argv, int count, struct error *error)
{
    if (count > EAL_WORDS_MAX)
        return error_set(error, "there are more than %d words before --", EAL_WORDS_MAX);
    *eal = (struct eal_words){.count = count + 1};
    memcpy(eal->words, argv, (size_t)eal->count * sizeof *argv);

    bool allows = false;
    for (char **word = eal->words + 1; *word; word++) {
        const char *allowed = argument_of(word, "-a") ?: argument_of(word, "--allow");
        const char *device = allowed ?: argument_of(word, "--vdev");
        if (device && eal->device)
            return error_set(error, "both %s and %s are given; a director takes one device",
                             eal->device, device);
        eal->device = device ?: eal->device;
        allows |= allowed != nullptr;
    }
    if (!eal->device)
        return error_set(error, "no device is given; before --, name a NIC with -a PCI-ADDRESS, or "
                                "a kernel interface with --vdev=net_af_packet0,iface=NAME");
    /* Each bus has its own allow list, and an empty one allows all. So PCI's gets an address that
     * no device has, in case the user's is on another bus. */
    eal->words[eal->count++] = allows ? "--allow=ffff:ff:1f.7" : "--no-pci";
    return 0;
}
