/* libclang, loaded on first use: it maps over 100 MB, which no other job should pay for. */
#ifndef MBD_LAYOUT_LIBCLANG_H
#define MBD_LAYOUT_LIBCLANG_H

#include "base/error.h"

#ifdef MBD_HAVE_LIBCLANG
#include <membound/declaration.h>

#include <clang-c/Index.h>
#include <limits.h>

/* All of these, and the constants that go with them, are the same from version 9 on. */
#define MBD_LIBCLANG_FUNCTIONS(X) \
    X(createIndex)                \
    X(disposeIndex)               \
    X(toggleCrashRecovery)        \
    X(parseTranslationUnit2)      \
    X(disposeTranslationUnit)     \
    X(getTranslationUnitCursor)   \
    X(getNumDiagnostics)          \
    X(getDiagnostic)              \
    X(getDiagnosticSeverity)      \
    X(getDiagnosticLocation)      \
    X(getDiagnosticSpelling)      \
    X(disposeDiagnostic)          \
    X(getClangVersion)            \
    X(getCString)                 \
    X(disposeString)              \
    X(getInclusions)              \
    X(getFileName)                \
    X(getExpansionLocation)       \
    X(Location_isInSystemHeader)  \
    X(visitChildren)              \
    X(getCursorLocation)          \
    X(getCursorSpelling)          \
    X(getCursorType)              \
    X(getFieldDeclBitWidth)       \
    X(Cursor_getOffsetOfField)    \
    X(getCanonicalType)           \
    X(getTypeDeclaration)         \
    X(getTypeSpelling)            \
    X(getEnumDeclIntegerType)     \
    X(getArrayElementType)        \
    X(getArraySize)               \
    X(isConstQualifiedType)       \
    X(Type_getSizeOf)             \
    X(Type_visitFields)

typedef struct mbd_libclang {
#define MBD_DECLARE(name) __typeof__(clang_##name) *(name);
    MBD_LIBCLANG_FUNCTIONS(MBD_DECLARE)
#undef MBD_DECLARE
    char version[96];
    char builtin_headers[PATH_MAX]; /* a folder that holds stddef.h, or empty */
} mbd_libclang;

/* The library stays loaded. */
mbd_status mbd_libclang_load(const mbd_libclang **clang, mbd_error *error);

typedef struct mbd_clang_text {
    char chars[1024];
} mbd_clang_text;

/* Disposes of the string. */
mbd_clang_text mbd_clang_take(const mbd_libclang *clang, CXString string);

/* "file:line:column" */
mbd_clang_text mbd_clang_place(const mbd_libclang *clang, CXSourceLocation location);

/* Gives `root` the members of a complete struct. After a failure it may have some of them. */
mbd_status mbd_read_members(const mbd_libclang *clang, CXType type, mbd_member *root,
                            mbd_error *error);
#endif

#endif
