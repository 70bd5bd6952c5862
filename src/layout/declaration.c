/* Parses a C header, and finds a struct in it. */
#include "base/options.h"
#include "layout/libclang.h"

#include <membound/declaration.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void free_member(mbd_member *member) {
    for (size_t i = 0; i < member->member_count; i++)
        free_member(&member->members[i]);
    free(member->members);
    free((char *)member->name);
    free((char *)member->place);
}

static void free_list(char **list, size_t count) {
    for (size_t i = 0; i < count; i++)
        free(list[i]);
    free(list);
}

void mbd_declaration_free(mbd_declaration *declaration) {
    if (!declaration)
        return;
    free_member(&declaration->root);
    free_list(declaration->files, declaration->file_count);
    free_list(declaration->names, declaration->name_count);
    free((char *)declaration->type);
    free(declaration);
}

#ifdef MBD_HAVE_LIBCLANG
typedef struct reader {
    const mbd_libclang *clang;
    mbd_declaration *declaration;
    mbd_status status; /* of libclang's callbacks, which cannot return one */
    mbd_error *error;
} reader;

static mbd_status keep(const reader *from, const char *chars, const char **copy) {
    *copy = strdup(chars);
    return *copy ? MBD_OK : MBD_FAIL_MEMORY(from->error, strlen(chars));
}

/* For libclang's callbacks, so a failure goes to the reader's status. */
static void add_to_list(reader *from, char ***list, size_t *count, const char *chars) {
    char *copy = strdup(chars);
    const size_t bytes = (*count + 1) * sizeof(char *);
    char **grown = copy ? realloc(*list, bytes) : NULL;
    if (grown) {
        *list = grown;
        grown[(*count)++] = copy;
    } else {
        free(copy);
        from->status = MBD_FAIL_MEMORY(from->error, bytes);
    }
}

static mbd_status check_diagnostics(const reader *from, CXTranslationUnit unit) {
    const mbd_libclang *clang = from->clang;
    mbd_status status = MBD_OK;
    for (unsigned i = 0; status == MBD_OK && i < clang->getNumDiagnostics(unit); i++) {
        CXDiagnostic diagnostic = clang->getDiagnostic(unit, i);
        if (clang->getDiagnosticSeverity(diagnostic) >= CXDiagnostic_Error) {
            const mbd_clang_text what =
                mbd_clang_take(clang, clang->getDiagnosticSpelling(diagnostic));
            status = MBD_FAIL(
                from->error, MBD_ERROR_CONTENT, "%s: %s%s",
                mbd_clang_place(clang, clang->getDiagnosticLocation(diagnostic)).chars, what.chars,
                strstr(what.chars, "file not found") ? ": name its folder with -I" : "");
        }
        clang->disposeDiagnostic(diagnostic);
    }
    return status;
}

typedef struct search {
    reader *from;
    const char *name;
    bool tags_only;
    bool found;
    CXCursor match;
    mbd_clang_text others; /* the user's own structs, for the message when there is no match */
} search;

static enum CXChildVisitResult visit_type(CXCursor cursor, CXCursor parent, CXClientData data) {
    (void)parent;
    search *wanted = data;
    const mbd_libclang *clang = wanted->from->clang;
    mbd_declaration *declaration = wanted->from->declaration;
    const bool is_typedef = cursor.kind == CXCursor_TypedefDecl;
    if (cursor.kind == CXCursor_FunctionDecl || cursor.kind == CXCursor_VarDecl ||
        cursor.kind == CXCursor_EnumDecl)
        add_to_list(wanted->from, &declaration->names, &declaration->name_count,
                    mbd_clang_take(clang, clang->getCursorSpelling(cursor)).chars);
    if (!is_typedef && cursor.kind != CXCursor_StructDecl && cursor.kind != CXCursor_UnionDecl)
        return CXChildVisit_Continue;
    const CXType type = clang->getCursorType(cursor);
    const mbd_clang_text name = mbd_clang_take(clang, clang->getCursorSpelling(cursor));
    /* A struct without a tag may go by its typedef's name, but is then spelled without "struct". */
    const mbd_clang_text spelling = mbd_clang_take(clang, clang->getTypeSpelling(type));
    const bool is_tag = !is_typedef && strchr(spelling.chars, ' ') && !strchr(spelling.chars, '(');
    if (!is_tag && !is_typedef)
        return CXChildVisit_Recurse;
    add_to_list(wanted->from, &declaration->names, &declaration->name_count, name.chars);
    const bool is_record = clang->getCanonicalType(type).kind == CXType_Record;
    if (strcmp(name.chars, wanted->name) == 0 && (is_tag || !wanted->tags_only)) {
        if (!wanted->found || (is_typedef && is_record))
            wanted->match = cursor;
        wanted->found = true;
    } else if (is_record && !clang->Location_isInSystemHeader(clang->getCursorLocation(cursor))) {
        const size_t used = strlen(wanted->others.chars);
        if (used < 200)
            snprintf(wanted->others.chars + used, sizeof wanted->others.chars - used, "%s%.100s",
                     used ? ", " : "; it has ", spelling.chars);
    }
    return is_typedef ? CXChildVisit_Continue : CXChildVisit_Recurse;
}

static mbd_status read_record(reader *from, CXTranslationUnit unit, const char *header,
                              const char *name) {
    const mbd_libclang *clang = from->clang;
    search wanted = {.from = from, .name = name, .tags_only = strncmp(name, "struct ", 7) == 0};
    if (wanted.tags_only)
        wanted.name += 7 + strspn(name + 7, " ");
    clang->visitChildren(clang->getTranslationUnitCursor(unit), visit_type, &wanted);
    MBD_TRY(from->status);
    if (!wanted.found)
        return MBD_FAIL(from->error, MBD_ERROR_NOT_FOUND, "%s declares no struct '%s'%s", header,
                        wanted.name, wanted.others.chars);

    const CXType declared = clang->getCursorType(wanted.match);
    const CXType type = clang->getCanonicalType(declared);
    const mbd_clang_text place = mbd_clang_place(clang, clang->getCursorLocation(wanted.match));
    mbd_member *root = &from->declaration->root;
    root->bytes = clang->Type_getSizeOf(type);
    const char *fault = clang->getTypeDeclaration(type).kind != CXCursor_StructDecl
                            ? "is not a struct"
                        : root->bytes < 0                   ? "is declared, but its members are not"
                        : clang->isConstQualifiedType(type) ? "is const"
                                                            : NULL;
    if (!fault)
        MBD_TRY(mbd_read_members(clang, type, root, from->error));
    if (!root->member_count)
        return MBD_FAIL(from->error, MBD_ERROR_UNSUPPORTED, "%s: '%s' %s", place.chars, name,
                        fault ? fault : "has no members");
    MBD_TRY(keep(from, wanted.name, &root->name));
    MBD_TRY(keep(from, place.chars, &root->place));
    return keep(from, mbd_clang_take(clang, clang->getTypeSpelling(declared)).chars,
                &from->declaration->type);
}

static void visit_file(CXFile file, CXSourceLocation *stack, unsigned depth, CXClientData data) {
    (void)stack;
    (void)depth;
    reader *from = data;
    mbd_declaration *declaration = from->declaration;
    const CXString name = from->clang->getFileName(file);
    add_to_list(from, &declaration->files, &declaration->file_count, from->clang->getCString(name));
    from->clang->disposeString(name);
}

static mbd_status parse(const reader *from, CXIndex index, const char *header,
                        const char *const *flags, CXTranslationUnit *unit) {
    /* A header that kernels share may mark its functions and structs in CUDA's words. */
    static const char *const always[] = {"-xc-header",
                                         "-w",
                                         "-D__host__=",
                                         "-D__device__=",
                                         "-D__forceinline__=inline",
                                         "-D__align__(n)=__attribute__((aligned(n)))"};
    size_t given = 0;
    while (flags && flags[given])
        given++;
    const size_t bytes = (MBD_COUNT(always) + 2 + given) * sizeof(char *);
    const char **words = malloc(bytes);
    if (!words)
        return MBD_FAIL_MEMORY(from->error, bytes);
    int count = 0;
    for (size_t i = 0; i < MBD_COUNT(always); i++)
        words[count++] = always[i];
    if (*from->clang->builtin_headers) {
        words[count++] = "-idirafter";
        words[count++] = from->clang->builtin_headers;
    }
    for (size_t i = 0; i < given; i++)
        words[count++] = flags[i];
    char path[PATH_MAX + 2];
    snprintf(path, sizeof path, "%s%s", strchr("-@", *header) ? "./" : "", header);
    const enum CXErrorCode code = from->clang->parseTranslationUnit2(
        index, path, words, count, NULL, 0, CXTranslationUnit_SkipFunctionBodies, unit);
    free(words);
    if (code != CXError_Success)
        return MBD_FAIL(from->error, MBD_ERROR_CONTENT, "libclang could not parse %s (its code %d)",
                        header, (int)code);
    return check_diagnostics(from, *unit);
}

static mbd_status read_header(const char *header, const char *name, const char *const *flags,
                              mbd_declaration *declaration, mbd_error *error) {
    reader from = {.declaration = declaration, .error = error};
    MBD_TRY(mbd_libclang_load(&from.clang, error));
    CXIndex index = from.clang->createIndex(0, 0);
    from.clang->toggleCrashRecovery(0); /* it would take over the program's signals */
    CXTranslationUnit unit = NULL;
    from.status = parse(&from, index, header, flags, &unit);
    if (from.status == MBD_OK)
        from.status = read_record(&from, unit, header, name);
    if (from.status == MBD_OK)
        from.clang->getInclusions(unit, visit_file, &from);
    from.clang->disposeTranslationUnit(unit);
    from.clang->disposeIndex(index);
    return from.status;
}
#else
static mbd_status read_header(const char *header, const char *name, const char *const *flags,
                              mbd_declaration *declaration, mbd_error *error) {
    (void)header, (void)name, (void)flags, (void)declaration;
    return mbd_declaration_parser(NULL, error);
}
#endif

mbd_status mbd_declaration_read(const char *header, const char *name, const char *const *flags,
                                mbd_declaration **declaration, mbd_error *error) {
    MBD_REQUIRE(declaration, error);
    *declaration = NULL;
    MBD_REQUIRE(header, error);
    MBD_REQUIRE(name, error);
    struct stat file;
    if (stat(header, &file) != 0 || access(header, R_OK) != 0)
        return MBD_FAIL_IO(error, errno, "cannot read %s", header);
    if (!S_ISREG(file.st_mode))
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT, "%s is not a regular file", header);
    mbd_declaration *read = calloc(1, sizeof *read);
    if (!read)
        return MBD_FAIL_MEMORY(error, sizeof *read);
    const mbd_status status = read_header(header, name, flags, read, error);
    if (status == MBD_OK)
        *declaration = read;
    else
        mbd_declaration_free(read);
    return status;
}
