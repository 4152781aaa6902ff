#include "bench/director/memif.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PACKED __attribute__((packed))

enum { COOKIE = 0x3e31f20, VERSION = 2 << 8, NO_INTERRUPTS = 1, CLIENT_TO_SERVER = 1 };
enum message_type { ACK = 1, HELLO, INIT, ADD_REGION, ADD_RING, CONNECT, CONNECTED };

struct PACKED message {
    uint16_t type;
    union PACKED {
        uint8_t bytes[126];
        uint16_t version; /* INIT's other fields are 0: interface 0, Ethernet, no secret */
        struct PACKED {
            uint16_t index;
            uint64_t bytes;
        } region;
        struct PACKED {
            uint16_t flags, index, region;
            uint32_t offset;
            uint8_t slot_bits;
        } ring;
    };
};

static bool hears(int link, enum message_type type)
{
    struct message message;
    errno = EPROTO;
    return recv(link, &message, sizeof message, 0) == sizeof message && message.type == type;
}

/* Sends `descriptor` along unless it is negative. Returns whether the server agreed. */
static bool asks(int link, struct message message, int descriptor)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {};
    struct cmsghdr *rights = (void *)control;
    *rights = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    struct msghdr header = {.msg_iov = &(struct iovec){&message, sizeof message},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = descriptor < 0 ? 0 : sizeof control};
    return sendmsg(link, &header, MSG_NOSIGNAL) > 0 &&
           hears(link, message.type == CONNECT ? CONNECTED : ACK);
}

static bool adds_ring(int link, struct memif *memif, struct memif_ring *ring, size_t buffers_offset)
{
    ring->cookie = COOKIE;
    ring->flags = NO_INTERRUPTS;
    for (size_t i = 0; i < MEMIF_SLOTS; i++)
        ring->slots[i] = (struct memif_slot){.len = MEMIF_BUFFER_BYTES,
                                             .offset = buffers_offset + i * MEMIF_BUFFER_BYTES};
    struct message message = {ADD_RING,
                              .ring = {.flags = ring == &memif->out ? CLIENT_TO_SERVER : 0,
                                       .offset = (char *)ring - (char *)memif,
                                       .slot_bits = MEMIF_SLOT_BITS}};
    return asks(link, message, eventfd(0, EFD_NONBLOCK));
}

struct memif *memif_connect(const char *path, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int link = socket(AF_UNIX, SOCK_SEQPACKET, 0), memory = memfd_create("memif", 0);
    struct memif *memif =
        mmap(nullptr, sizeof *memif, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (link < 0 || memif == MAP_FAILED || ftruncate(memory, sizeof *memif) ||
        connect(link, (struct sockaddr *)&address, sizeof address) || !hears(link, HELLO) ||
        !asks(link, (struct message){INIT, .version = VERSION}, -1) ||
        !asks(link, (struct message){ADD_REGION, .region.bytes = sizeof *memif}, memory) ||
        !adds_ring(link, memif, &memif->out, offsetof(struct memif, out_buffers)) ||
        !adds_ring(link, memif, &memif->in, offsetof(struct memif, in_buffers)) ||
        !asks(link, (struct message){.type = CONNECT}, -1)) {
        error_set(error, "cannot link to %s: %s", path, strerror(errno));
        return nullptr;
    }
    memif->in.head = MEMIF_SLOTS;
    return memif;
}
