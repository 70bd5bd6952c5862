/* A struct as a user's C header declares it. docs/layout-headers.md says which members it may have.
 */
#ifndef MEMBOUND_DECLARATION_H
#define MEMBOUND_DECLARATION_H

#include <membound/status.h>

MBD_BEGIN_DECLS

#define MBD_MAX_MEMBERS 8192    /* of one struct or union; an array is one */
#define MBD_MAX_MEMBER_DEPTH 32 /* structs within structs */
#define MBD_MAX_MEMBER_RANK 8   /* subscripts on the way to one value */

typedef enum mbd_member_kind {
    MBD_MEMBER_STRUCT = 0,
    MBD_MEMBER_BOOL,
    MBD_MEMBER_SIGNED,
    MBD_MEMBER_UNSIGNED,
    MBD_MEMBER_FLOAT,
    /* Only bits to a layout: a pointer, a union, a number of another type, or the bytes that some
     * members share. It is described as the unsigned words that hold it. */
    MBD_MEMBER_OPAQUE,
} mbd_member_kind;

/* One member, or an array of them. The members of an anonymous struct are its parent's. */
typedef struct mbd_member {
    const char *name;
    const char *place; /* where it is declared: "file:line:column" */
    mbd_member_kind kind;
    const char *scalar_type; /* such as "unsigned short"; NULL for a struct */
    bool is_enum;            /* of which scalar_type is the integer type */
    bool is_const;
    int64_t offset; /* in its parent */
    int64_t bytes;  /* of one element */
    int rank;
    int64_t extents[MBD_MAX_MEMBER_RANK];
    int64_t words; /* of an opaque value. If it has several, they are the last extent. */
    /* A struct's members. An opaque member that has some is adjacent bit-fields or an anonymous
     * union, and is named FIRST_etc. Those of them that are structs or unions are opaque too, and
     * none is cut into words. */
    struct mbd_member *members;
    size_t member_count;
    int first_bit, bits; /* of a bit-field, which begins in the byte at its offset */
} mbd_member;

typedef struct mbd_declaration {
    mbd_member root;  /* named by its tag or typedef */
    const char *type; /* as C spells it: "struct body" or "body_t" */
    char **files;     /* the header, then everything that it includes */
    size_t file_count;
    char **names; /* the tags, typedefs, functions and variables that those files declare */
    size_t name_count;
} mbd_declaration;

/* Reads the struct `name`, which is a tag, "struct TAG" or a typedef, with libclang. `flags` are a
 * compiler's, such as "-Iinclude" and "-DDIMENSIONS=3", and end with NULL; there may be none. */
MBD_API mbd_status mbd_declaration_read(const char *header, const char *name,
                                        const char *const *flags, mbd_declaration **declaration,
                                        mbd_error *error);

/* Accepts NULL. */
MBD_API void mbd_declaration_free(mbd_declaration *declaration);

/* Loads libclang and gives its version, or fails with the package to install. The environment
 * variable MEMBOUND_LIBCLANG may name the library. */
MBD_API mbd_status mbd_declaration_parser(const char **version, mbd_error *error);

MBD_END_DECLS
#endif
