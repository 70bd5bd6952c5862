/* Exchangeable layouts: where each field of each record lies, chosen by one line of text.
 * docs/layouts.md defines the text. In short:
 *
 *     pos, vel aosoa=8; id soa bits=20 saturate; mass as=f16 bytesplit; * aos order=decreasing
 *
 * The planner here is the only code that decides offsets. Views (view.h) follow its plan at run
 * time, and generated headers follow it at compile time. Both encode values with codecs.h. */
#ifndef MEMBOUND_LAYOUT_H
#define MEMBOUND_LAYOUT_H

#include <membound/codecs.h>
#include <membound/table.h>

MBD_BEGIN_DECLS

#define MBD_MAX_LEAVES 65536
#define MBD_MAX_LANES 65536
#define MBD_MAX_SELECTORS 4096
#define MBD_MAX_LAYOUT_TEXT (1 << 20)

/* An enum is described by its integer type. */
typedef enum mbd_scalar {
    MBD_SCALAR_BOOL,
    MBD_SCALAR_I8,
    MBD_SCALAR_U8,
    MBD_SCALAR_I16,
    MBD_SCALAR_U16,
    MBD_SCALAR_I32,
    MBD_SCALAR_U32,
    MBD_SCALAR_I64,
    MBD_SCALAR_U64,
    MBD_SCALAR_F16,
    MBD_SCALAR_BF16,
    MBD_SCALAR_F32,
    MBD_SCALAR_F64,
    MBD_SCALAR_END,
} mbd_scalar;

typedef struct mbd_scalar_info {
    const char *name;   /* "f32" */
    const char *c_name; /* "float"; "uint16_t" for f16 and bf16, which C lacks */
    int bytes;          /* also the alignment */
    bool is_signed;
    int exponent_bits, mantissa_bits; /* 0 for an integer */
} mbd_scalar_info;

/* NULL if there is no such type. */
MBD_API const mbd_scalar_info *mbd_scalar_describe(mbd_scalar scalar);

/* Takes the short names and C's: "u8", "uint8_t", "float". False for any other. */
MBD_API bool mbd_scalar_from_name(const char *name, mbd_scalar *scalar);

/* One scalar of a record. Its path, written as C would, carries the nesting and the arrays:
 * "mass", "pos.x", "tag[1]", "hits[2][0].time". */
typedef struct mbd_leaf {
    const char *path;
    mbd_scalar type;
    int64_t offset; /* in the user's struct */
} mbd_leaf;

/* Leaves in the order of their declaration, depth first. */
typedef struct mbd_record {
    const mbd_leaf *leaves;
    int leaf_count;
    int64_t bytes; /* the size of the user's struct */
} mbd_record;

/* MBD_LEAF(struct body, pos.x, MBD_SCALAR_F32) */
#define MBD_LEAF(record, member, scalar) \
    { #member, scalar, offsetof(record, member) }

/* Extents turn an index of any rank into a *slot*, and a plan turns a slot into an address. */
typedef enum mbd_index_order {
    MBD_ROW_MAJOR,    /* the last index runs fastest */
    MBD_COLUMN_MAJOR, /* the first does */
    /* Bit b of index d is bit b * rank + rank - 1 - d of the slot. There are side^rank slots, where
     * side is the longest extent rounded up to a power of two. */
    MBD_MORTON,
} mbd_index_order;

#define MBD_DYNAMIC (-1) /* an extent that a generated header leaves to run time */

typedef struct mbd_extents {
    int rank; /* 0 is one record */
    int64_t extent[MBD_MAX_RANK];
    mbd_index_order order;
} mbd_extents;

/* Fails for a dynamic extent, and when `index_type` cannot hold the number of slots. */
MBD_API mbd_status mbd_extents_slots(const mbd_extents *extents, mbd_scalar index_type,
                                     int64_t *slots, mbd_error *error);

/* The slot of an index, or -1 if it lies outside. The extents must pass mbd_extents_slots. */
MBD_API int64_t mbd_extents_slot(const mbd_extents *extents, const int64_t *index);

typedef enum mbd_arrangement {
    MBD_AOS,
    MBD_SOA,
    MBD_AOSOA,
    MBD_ONE,    /* every slot is the same record */
    MBD_MAPPED, /* map=NAME */
    MBD_NULL,   /* no storage: stores vanish and loads give zero */
} mbd_arrangement;

/* Fields that share a rule, a blob and a block. A rule makes one, or under soa one for each field.
 * With n slots (none of them for n = 0, except under `one`) it takes
 *
 *     blocks = 1 under `one`, else ceil(n / lanes)
 *     bytes  = blocks * block                                       if word_bytes is 0
 *     bytes  = ceil(blocks * block / (8 * word_bytes)) * word_bytes otherwise
 *
 * The segments of a blob are consecutive in the plan. The first starts at 0, each other where the
 * one before it ends, rounded up to `alignment`, and the blob ends with the last. */
typedef struct mbd_segment {
    mbd_arrangement arrangement;
    int rule; /* its position in the text, from 0 */
    int blob;
    int alignment; /* of its start; 1 under `packed` */
    /* 0, or 4 or 8 for a bit stream, which fills words of this size from their low ends. Then
     * `block`, and the offset and step of its fields, count bits instead of bytes. */
    int word_bytes;
    int64_t lanes;      /* slots in a block: 1 except under aosoa */
    int64_t block;      /* the size of a block */
    const int *members; /* its fields, in order of address */
    int member_count;
    const char *map; /* under MBD_MAPPED the user's mapping, which alone gives size and offsets */
} mbd_segment;

/* Where and how one leaf is stored. Byte k of slot i lies at
 *
 *     segment's start + offset + i / lanes * block + i % lanes * step + k * plane
 *
 * with i = 0 under `one`. A plane of 0 (soa bytesplit) means that byte k lies at
 * start + k * n + i instead. In a bit stream the same sum, without the plane, is the first bit.
 *
 * A store takes a value of `type` through the user's codec, if any, to one of `stored`. It then
 * makes a code of `bits` bits with mbd_encode_signed, _unsigned, _f32 or _f64 in codecs.h, and
 * writes that with mbd_put_bytes or mbd_put_bits. Without a codec the code is made straight from
 * the value, so nothing is rounded twice, and `stored` only says whether an integer is signed. */
typedef struct mbd_field {
    const char *path;
    mbd_scalar type;
    int64_t struct_offset;
    int rule;
    int segment; /* -1 under null */
    int blob;    /* likewise */
    int member;  /* its position in the segment's members */
    int64_t offset, step, plane;
    const char *codec; /* codec=NAME, or NULL */
    mbd_scalar stored; /* as=TYPE, or else `type` */
    int bits;          /* of the code */
    int bytes;         /* that hold the code, 1 to 8; 0 in a bit stream or under null */
    int exponent_bits, mantissa_bits; /* of a float's code; 0 for an integer */
    bool is_plain;   /* the code is simply a `stored`: neither bits= nor float= changed it */
    bool is_aligned; /* in a blob aligned to 8, its bytes are adjacent and aligned for `stored` */
    bool byteswap;   /* the code's bytes lie in reverse order */
    bool counted;    /* count */
    bool is_opaque;  /* as in mbd_layout_options */
    mbd_overflow overflow;
    mbd_rounding rounding;
} mbd_field;

typedef struct mbd_plan {
    const char *text;
    const char *warning;     /* one line about a rule that earlier ones leave no field, or NULL */
    const mbd_field *fields; /* one for each leaf, in the record's order */
    int field_count;
    const mbd_segment *segments;
    int segment_count;
    int blob_count;
    /* For each blob, the bytes that one counter of its heat map covers, or 0. An access of s
     * bytes at offset o adds 1 to ceil(s / heatmap) counters from o / heatmap on. A bit field is
     * ceil(bits / 8) bytes at its first byte; each byte of a split field is an access of its own.
     */
    const int64_t *heatmap;
    int64_t struct_bytes;
    /* Threads that store to ranges of slots cut at multiples of this never share a storage word.
     * 1 without bit streams. 0 if no cut is safe, as under `one`. */
    int64_t granule;
} mbd_plan;

/* map=NAME: the user decides where a rule's fields lie in a blob of their own. A generated header
 * calls these instead, which its includer defines:
 *
 *     size_t NAME_bytes(size_t slots);
 *     size_t NAME_offset(size_t slots, size_t slot, int member);
 *
 * `member` counts the rule's fields from 0. A view refuses an offset outside the blob. */
typedef struct mbd_user_map {
    const char *name;
    int64_t (*bytes)(void *context, int64_t slots);
    int64_t (*offset)(void *context, int64_t slots, int64_t slot, int member);
    void *context;
} mbd_user_map;

/* codec=NAME: the user converts between a field's `type` and its `stored` type. A generated header
 * calls `stored NAME_store(type value)` and `type NAME_load(stored value)` instead. These convert
 * `count` values, and return false to fail the call. */
typedef struct mbd_user_codec {
    const char *name;
    bool (*store)(void *context, const mbd_field *field, const void *values, void *stored,
                  int64_t count);
    bool (*load)(void *context, const mbd_field *field, const void *stored, void *values,
                 int64_t count);
    void *context;
} mbd_user_codec;

/* The arrays are copied. Their functions run on the thread that called the library, and their
 * contexts must outlive the layout and its views. */
typedef struct mbd_layout_options {
    size_t size;
    const mbd_user_map *maps;
    int map_count;
    const mbd_user_codec *codecs;
    int codec_count;
    /* Accept any C identifier after map= and codec=. Such a layout can be planned but not viewed.
     */
    bool allow_unbound;
    /* NULL, or for each leaf whether it is only bits, as a pointer or a word of a union is. The
     * words that could change a value pass over such a field. */
    const bool *opaque;
} mbd_layout_options;

#define MBD_LAYOUT_OPTIONS_INIT \
    { .size = sizeof(mbd_layout_options) }

/* A record and its plan. It never changes, so any threads may share it. */
typedef struct mbd_layout mbd_layout;

/* Copies what it needs. A mistake in the text gives a message with its column. */
MBD_API mbd_status mbd_layout_create(const mbd_record *record, const char *text,
                                     const mbd_layout_options *options, mbd_layout **layout,
                                     mbd_error *error);

/* The layout of a C array of the user's struct, with the record's own offsets and size. */
MBD_API mbd_status mbd_layout_of_struct(const mbd_record *record, mbd_layout **layout,
                                        mbd_error *error);

/* Views keep their layout alive. Accepts NULL. */
MBD_API void mbd_layout_close(mbd_layout *layout);

/* Lives as long as the layout. */
MBD_API const mbd_plan *mbd_layout_plan(const mbd_layout *layout);

/* The field with exactly this path. A failure suggests the nearest. */
MBD_API mbd_status mbd_layout_find(const mbd_layout *layout, const char *path, int *field,
                                   mbd_error *error);

/* The size of each blob and the start of each segment, in bytes; either array may be NULL. Fails
 * for a blob above 2^59 bytes, and with MBD_ERROR_UNSUPPORTED for an unbound map. */
MBD_API mbd_status mbd_layout_measure(const mbd_layout *layout, int64_t slots, int64_t *blob_bytes,
                                      int64_t *segment_starts, mbd_error *error);

/* Where a field's first bit lies in its blob, for `count` slots from `first` on: always in bits,
 * and -1 under null. */
MBD_API mbd_status mbd_layout_locate(const mbd_layout *layout, int64_t slots, int field,
                                     int64_t first, int64_t count, int64_t *bit_offsets,
                                     mbd_error *error);

/* The same for one slot, from the start of the field's segment, for a caller that has measured the
 * layout already. It checks nothing, and gives -1 under null and map. */
MBD_API int64_t mbd_layout_bit_in_segment(const mbd_layout *layout, int field, int64_t slot);

MBD_END_DECLS
#endif
