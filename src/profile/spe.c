#include "profile/spe.h"

enum { SOURCE_CODES = 32 };

typedef struct family {
    const char *name;
    uint8_t levels[SOURCE_CODES];
} family;

static const family neoverse = {
    "Neoverse",
    {
        [0x0] = MBD_LEVEL_L1,
        [0x8] = MBD_LEVEL_L2,
        [0x9] = MBD_LEVEL_PEER_CORE,
        [0xa] = MBD_LEVEL_PEER_CORE, /* the local cluster */
        [0xb] = MBD_LEVEL_L3,
        [0xc] = MBD_LEVEL_PEER_CLUSTER,
        [0xd] = MBD_LEVEL_REMOTE,
        [0xe] = MBD_LEVEL_DRAM,
    },
};

static const family ampere_one = {
    "AmpereOne",
    {
        [0x0] = MBD_LEVEL_PEER_CORE, /* a cache or device on this chip */
        [0x3] = MBD_LEVEL_L3,
        [0x5] = MBD_LEVEL_REMOTE,
        [0x7] = MBD_LEVEL_DRAM,
        [0x8] = MBD_LEVEL_L1,
        [0x9] = MBD_LEVEL_L2,
    },
};

/* HiSilicon's. Of each pair of caches, the second had been modified. */
static const family hip12 = {
    "HIP12",
    {
        [0] = MBD_LEVEL_PEER_CORE,
        [1] = MBD_LEVEL_PEER_CORE,
        [2] = MBD_LEVEL_L3,
        [3] = MBD_LEVEL_L3,
        [4] = MBD_LEVEL_PEER_CLUSTER,
        [5] = MBD_LEVEL_PEER_CLUSTER,
        [6] = MBD_LEVEL_REMOTE,
        [7] = MBD_LEVEL_REMOTE,
        [8] = MBD_LEVEL_DRAM,
        [9] = MBD_LEVEL_REMOTE, /* memory */
        [13] = MBD_LEVEL_IO,
        [16] = MBD_LEVEL_L2,
        [17] = MBD_LEVEL_L2,
        [18] = MBD_LEVEL_L1,
    },
};

static const family *family_of(uint64_t midr) {
    switch (midr & 0xff00fff0) { /* the implementer and the part */
    case 0x4100d0c0:             /* Neoverse N1, as in Altra and Graviton 2 */
    case 0x4100d490:             /* N2 */
    case 0x4100d400:             /* V1 */
    case 0x4100d4f0:             /* V2 */
    case 0x4100d840:             /* V3 */
    case 0x4100d440:             /* Cortex-X1 */
    case 0x4100d4c0:             /* X1C */
    case 0x4100d4e0:             /* X3 */
    case 0x4100d820:             /* X4 */
    case 0x4100d850:             /* X925 */
    case 0x4100d4b0:             /* A78C */
    case 0x4100d4d0:             /* A715 */
    case 0x4100d810:             /* A720 */
    case 0x4100d890:             /* A720AE */
    case 0x4100d870:             /* A725 */
    case 0x6d00d490:             /* Cobalt 100, an N2 */
    case 0x4e000100:             /* NVIDIA Olympus */
        return &neoverse;
    case 0xc000ac30: /* AmpereOne */
    case 0xc000ac40: /* its second generation */
        return &ampere_one;
    case 0x4800d060:
        return &hip12;
    default:
        return NULL;
    }
}

const char *mbd_spe_family(uint64_t midr) {
    const family *found = family_of(midr);
    return found ? found->name : NULL;
}

enum {
    EVENT_L1_ACCESS = 1 << 2,
    EVENT_L1_REFILL = 1 << 3,
    EVENT_TLB_WALK = 1 << 5,
    EVENT_LAST_LEVEL_ACCESS = 1 << 8,
    EVENT_LAST_LEVEL_MISS = 1 << 9,
    EVENT_REMOTE = 1 << 10,
    EVENT_L2_ACCESS = 1 << 19,
    EVENT_L2_MISS = 1 << 20,
};

/* The events of the outer caches are optional, so their absence proves nothing. */
static mbd_level level_from_events(uint32_t events) {
    if (events & EVENT_REMOTE)
        return MBD_LEVEL_REMOTE;
    if (events & EVENT_LAST_LEVEL_MISS)
        return MBD_LEVEL_DRAM;
    if (events & EVENT_LAST_LEVEL_ACCESS)
        return MBD_LEVEL_L3;
    if ((events & (EVENT_L2_ACCESS | EVENT_L2_MISS)) == EVENT_L2_ACCESS)
        return MBD_LEVEL_L2;
    const bool hit = (events & (EVENT_L1_ACCESS | EVENT_L1_REFILL)) == EVENT_L1_ACCESS;
    return hit ? MBD_LEVEL_L1 : MBD_LEVEL_UNKNOWN;
}

#define TOP_BYTE (UINT64_C(0xff) << 56)

/* The top byte holds the security state and the exception level. */
MBD_INLINE uint64_t code_address(uint64_t payload) {
    const unsigned state = payload >> 61;
    const bool kernel = state == 5 || state == 6; /* not secure, and at EL1 or EL2 */
    return kernel ? payload | TOP_BYTE : payload & ~TOP_BYTE;
}

/* The top byte is a tag. */
MBD_INLINE uint64_t data_address(uint64_t payload) {
    return (payload >> 52 & 0xf) == 0xf ? payload | TOP_BYTE : payload & ~TOP_BYTE;
}

/* Returns how many accesses it has made: none of a record without addresses. */
MBD_INLINE size_t make_access(const mbd_spe_shape *shape, const uint64_t *values,
                              const family *core, mbd_spe_access *access) {
    const uint64_t source = values[MBD_SPE_SOURCE], events = values[MBD_SPE_EVENTS];
    const uint64_t total = values[MBD_SPE_TOTAL];
    const bool store = values[MBD_SPE_ACCESS_KIND] & 1;
    /* Counters have 12 or 16 bits, and stop when they are full. */
    const bool full = total == 0xfff || total == 0xffff;
    uint8_t level = MBD_LEVEL_UNKNOWN;
    /* The known cores do not follow a store to where it ends: its source reads as 0. */
    if (!core || !store) {
        if (core && shape->masks[MBD_SPE_SOURCE] && source < SOURCE_CODES)
            level = core->levels[source];
        if (level == MBD_LEVEL_UNKNOWN)
            level = level_from_events((uint32_t)events);
    }
    access->time = values[MBD_SPE_TICKS];
    access->code = code_address(values[MBD_SPE_CODE]);
    access->address = data_address(values[MBD_SPE_ADDRESS]);
    access->context = (uint32_t)values[MBD_SPE_CONTEXT];
    access->total = (uint16_t)total;
    access->issue = (uint16_t)values[MBD_SPE_ISSUE];
    access->translation = (uint16_t)values[MBD_SPE_TRANSLATION];
    access->level = level;
    access->flags = (store ? MBD_SAMPLE_STORE : 0) | (full ? MBD_SAMPLE_AT_LEAST : 0) |
                    (events & EVENT_TLB_WALK ? MBD_SAMPLE_TLB_MISS : 0);
    return (shape->masks[MBD_SPE_CODE] | shape->masks[MBD_SPE_ADDRESS]) != 0;
}

enum {
    HEADER_PADDING = 0x00,
    HEADER_END = 0x01,
    HEADER_EXTENDED = 0x20, /* with two more bits of the next header's index */
    HEADER_FIRST_WITH_PAYLOAD = 0x40,
};

/* MBD_SPE_FIELDS for a packet that is of no use here. */
static mbd_spe_field field_of(unsigned header) {
    switch (header) {
    case 0x71:
        return MBD_SPE_TICKS;
    case 0xb0:
        return MBD_SPE_CODE;
    case 0xb2:
        return MBD_SPE_ADDRESS;
    case 0x64: /* of EL1 */
    case 0x65: /* of EL2, where a host's kernel runs */
        return MBD_SPE_CONTEXT;
    case 0x98:
        return MBD_SPE_TOTAL;
    case 0x99:
        return MBD_SPE_ISSUE;
    case 0x9a:
        return MBD_SPE_TRANSLATION;
    case 0x42:
    case 0x52:
    case 0x62:
    case 0x72:
        return MBD_SPE_EVENTS;
    case 0x43:
    case 0x53:
    case 0x63:
    case 0x73:
        return MBD_SPE_SOURCE;
    case 0x49:
        return MBD_SPE_ACCESS_KIND;
    default:
        return MBD_SPE_FIELDS;
    }
}

static void start_record(mbd_spe_stream *stream) {
    memset(&stream->record, 0, sizeof stream->record);
}

typedef enum outcome { PACKET_CUT, PACKET_TAKEN, RECORD_ENDED } outcome;

/* Adds the next packet to the record, and to what is known of its shape. */
static outcome walk_packet(mbd_spe_stream *stream, mbd_bytes *bytes) {
    const uint8_t *at = bytes->at;
    const bool extended = (at[0] & 0xfc) == HEADER_EXTENDED;
    const size_t header_bytes = 1 + extended;
    if (bytes->left < header_bytes)
        return PACKET_CUT;
    const unsigned header = at[extended];
    const size_t width = header < HEADER_FIRST_WITH_PAYLOAD ? 0 : (size_t)1 << (header >> 4 & 3);
    if (bytes->left < header_bytes + width)
        return PACKET_CUT;
    (void)mbd_bytes_take(bytes, 1, header_bytes + width);

    mbd_spe_shape *shape = &stream->record.shape;
    const mbd_spe_field field =
        extended && at[0] != HEADER_EXTENDED ? MBD_SPE_FIELDS : field_of(header);
    if (field == MBD_SPE_CODE && shape->masks[field]) { /* a buffer ended within the last record */
        start_record(stream);
        stream->broken++;
    }
    for (size_t i = 0; i < header_bytes && shape->size + i < MBD_SPE_SHAPE_BYTES; i++) {
        shape->fixed[shape->size + i] = 0xff;
        shape->bytes[shape->size + i] = at[i];
    }
    if (field != MBD_SPE_FIELDS) {
        stream->record.values[field] = 0;
        memcpy(&stream->record.values[field], at + header_bytes, width);
        shape->masks[field] = width == 8 ? UINT64_MAX : (UINT64_C(1) << 8 * width) - 1;
        shape->offsets[field] = (uint8_t)(shape->size + header_bytes);
    }
    shape->size += header_bytes + width;
    /* An extended header before padding is an alignment packet, of early versions. */
    stream->record.broken |= width == 0 && header != HEADER_PADDING && at[0] != HEADER_END;
    return at[0] == HEADER_END || field == MBD_SPE_TICKS ? RECORD_ENDED : PACKET_TAKEN;
}

static size_t end_record(mbd_spe_stream *stream, const family *core, mbd_spe_access *access) {
    const mbd_spe_shape *shape = &stream->record.shape;
    size_t made = 0;
    if (stream->record.broken)
        stream->broken++;
    else
        made = make_access(shape, stream->record.values, core, access);
    if (made && shape->size <= MBD_SPE_SHAPE_BYTES)
        stream->shapes[stream->shapes_learnt++ % MBD_SPE_SHAPES] = *shape;
    start_record(stream);
    return made;
}

MBD_INLINE const mbd_spe_shape *recognise(const mbd_spe_stream *stream, const uint8_t *at) {
    for (const mbd_spe_shape *shape = stream->shapes;
         shape < stream->shapes + MBD_SPE_SHAPES && shape->size; shape++) {
        uint64_t differences = 0;
        for (size_t i = 0; i < MBD_SPE_SHAPE_BYTES; i += sizeof differences)
            differences |= (mbd_load_u64(at + i) & mbd_load_u64(shape->fixed + i)) ^
                           mbd_load_u64(shape->bytes + i);
        if (differences == 0)
            return shape;
    }
    return NULL;
}

/* Takes records for as long as they have known shapes. */
static size_t take_known(const mbd_spe_stream *stream, const family *core, mbd_bytes *bytes,
                         mbd_spe_access *restrict accesses, size_t capacity) {
    const uint8_t *at = bytes->at, *const end = at + bytes->left;
    size_t count = 0;
    while (count < capacity && at < end) {
        if (*at == HEADER_PADDING) {
            at++;
            continue;
        }
        const bool room = (size_t)(end - at) >= MBD_SPE_SHAPE_BYTES + sizeof(uint64_t);
        const mbd_spe_shape *shape = room ? recognise(stream, at) : NULL;
        if (!shape)
            break;
        uint64_t values[MBD_SPE_FIELDS];
#pragma GCC unroll 16
        for (size_t i = 0; i < MBD_SPE_FIELDS; i++)
            values[i] = mbd_load_u64(at + shape->offsets[i]) & shape->masks[i];
        count += make_access(shape, values, core, accesses + count);
        at += shape->size;
    }
    (void)mbd_bytes_take(bytes, 1, (size_t)(at - bytes->at));
    return count;
}

size_t mbd_spe_decode(mbd_spe_stream *stream, mbd_bytes *bytes, mbd_spe_access *accesses,
                      size_t capacity) {
    const family *core = family_of(stream->midr);
    size_t count = 0;
    for (;;) {
        if (stream->record.shape.size == 0)
            count += take_known(stream, core, bytes, accesses + count, capacity - count);
        const outcome walked =
            count < capacity && bytes->left > 0 ? walk_packet(stream, bytes) : PACKET_CUT;
        if (walked == PACKET_CUT)
            return count;
        if (walked == RECORD_ENDED)
            count += end_record(stream, core, accesses + count);
    }
}
