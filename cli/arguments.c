#include "arguments.h"

#include "help.h"
#include "io/number.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { LONGEST_NAME = 32 };

static span without_dashes(span word) {
    while (word.length && word.start[0] == '-')
        word = (span){word.start + 1, word.length - 1};
    return word;
}

/* The nearest of the names offered so far to a mistyped word. */
typedef struct suggestion {
    span typed;
    int distance;
    char text[LONGEST_NAME + 32]; /* to end a message with; empty while none is near */
} suggestion;

static void offer(suggestion *best, const char *candidate) {
    const span typed = without_dashes(best->typed);
    const span name = without_dashes(span_of(candidate));
    const int distance = mbd_misspelling(typed.start, typed.length, name.start, name.length);
    if (distance >= 0 && (!best->text[0] || distance < best->distance)) {
        best->distance = distance;
        snprintf(best->text, sizeof best->text, "; did you mean '%s'?", candidate);
    }
}

static suggestion nearest(const char *typed, choice_list *choices) {
    suggestion best = {.typed = span_of(typed)};
    for (size_t i = 0; choices(i); i++)
        offer(&best, choices(i));
    return best;
}

static bool parse_choice(const char *command, const option_spec *option, option_value *value) {
    mbd_format format = MBD_FORMAT_AUTO;
    const bool is_format =
        option->kind == VALUE_FORMAT && mbd_format_parse(value->text, &format, NULL) == MBD_OK;
    const char *name = is_format ? mbd_format_name(format) : value->text;
    for (size_t i = 0; option->choices(i); i++)
        if (strcmp(option->choices(i), name) == 0) {
            value->integer = is_format ? format : (int64_t)i;
            return true;
        }
    const suggestion best = is_format ? (suggestion){0} : nearest(name, option->choices);
    return FAIL_USAGE(command, "%s is one of %s, not '%s'%s", option_title(option),
                      choices_joined(option->choices, ", ").text, value->text, best.text);
}

static bool parse_bounded(const option_spec *option, span text, int64_t *value) {
    return !number_parse(text, MBD_I64, value) && *value >= option->least && *value <= option->most;
}

static bool parse_integer(const char *command, const option_spec *option, option_value *value) {
    if (parse_bounded(option, span_of(value->text), &value->integer))
        return true;
    char range[64] = "";
    if (option->most < INT64_MAX)
        snprintf(range, sizeof range, " from %" PRId64 " to %" PRId64, option->least, option->most);
    else if (option->least > INT64_MIN)
        snprintf(range, sizeof range, " of %" PRId64 " or more", option->least);
    return FAIL_USAGE(command, "%s is a whole number%s, not '%s'", option->name, range,
                      value->text);
}

static bool parse_real(const char *command, const option_spec *option, option_value *value) {
    const bool positive = option->kind == VALUE_POSITIVE;
    if (!number_parse(span_of(value->text), MBD_F32, &value->real) && isfinite(value->real) &&
        (!positive || value->real > 0))
        return true;
    return FAIL_USAGE(command, "%s is %s, not '%s'", option->name,
                      positive ? "a finite number that is more than 0"
                               : "a finite number such as 0.5",
                      value->text);
}

static bool parse_tile(const char *command, const option_spec *option, option_value *value) {
    const span rows = {value->text, strcspn(value->text, "xX")};
    const char *cross = value->text + rows.length;
    if (*cross && parse_bounded(option, rows, &value->integer) &&
        parse_bounded(option, span_of(cross + 1), &value->columns))
        return true;
    return FAIL_USAGE(command, "%s is rows x columns, such as 128x128 or 1x32, not '%s'",
                      option->name, value->text);
}

static bool parse_value(arguments *parsed, option_id id, const char *text) {
    const char *command = parsed->command->name;
    const option_spec *option = &option_specs[id];
    option_value *value = &parsed->values[id];
    if (value->text && !option->name && !option->repeats)
        return FAIL_USAGE(command, "unexpected argument '%s' after %s '%s'", text,
                          option->placeholder, value->text);
    if (value->text && !option->repeats)
        return FAIL_USAGE(command, "%s is given twice", option->name);
    if (value->text) {
        if (parsed->repeated_count == COUNT_OF(parsed->repeated))
            return FAIL_USAGE(command, "options may be repeated %zu times in all",
                              COUNT_OF(parsed->repeated));
        while (value->next)
            value = &parsed->repeated[value->next - parsed->repeated];
        value->next = &parsed->repeated[parsed->repeated_count];
        value = &parsed->repeated[parsed->repeated_count++];
    }
    if (!*text)
        return FAIL_USAGE(command, "%s is empty", option_title(option));
    value->text = text;
    switch (option->kind) {
    case VALUE_INTEGER:
        return parse_integer(command, option, value);
    case VALUE_TILE:
        return parse_tile(command, option, value);
    case VALUE_SIZE:
        return size_parse(text, &value->integer) ||
               FAIL_USAGE(command, "%s is a size of a byte or more, such as 512M or 1.5G, not '%s'",
                          option->name, text);
    case VALUE_REAL:
    case VALUE_POSITIVE:
        return parse_real(command, option, value);
    case VALUE_CHOICE:
    case VALUE_FORMAT:
        return parse_choice(command, option, value);
    default:
        return true;
    }
}

/* The option that `word` names, as --name, --name=value, -x or -xvalue. */
static option_id match_option(const command_spec *command, const char *word,
                              const char **attached) {
    const span name = {word, strcspn(word, "=")};
    for (const option_id *id = command->options; *id; id++) {
        const option_spec *option = &option_specs[*id];
        if (option->name && span_equals(name, option->name)) {
            *attached = word[name.length] ? word + name.length + 1 : NULL;
            return *id;
        }
        if (option->letter && strncmp(word, option->letter, 2) == 0 &&
            (!word[2] || option->kind != VALUE_NONE)) {
            *attached = word[2] ? word + 2 + (word[2] == '=') : NULL;
            return *id;
        }
    }
    return OPTION_END;
}

static bool refuse_option(const command_spec *command, const char *word) {
    suggestion best = {.typed = {word, strcspn(word, "=")}};
    for (const option_id *id = command->options; *id; id++)
        if (option_specs[*id].name)
            offer(&best, option_specs[*id].name);
    return FAIL_USAGE(command->name, "%s has no option '%.*s'%s", command->name,
                      (int)best.typed.length, word, best.text);
}

/* Parses the option at `*word`, and moves on to its value if that is the next word. */
static bool parse_option(arguments *parsed, char *const **word) {
    const command_spec *command = parsed->command;
    const char *text = NULL;
    const option_id id = match_option(command, **word, &text);
    if (!id)
        return refuse_option(command, **word);
    const option_spec *option = &option_specs[id];
    if (option->kind == VALUE_NONE)
        return text ? FAIL_USAGE(command->name, "%s takes no value", option->name)
                    : parse_value(parsed, id, option->name);
    if (!text) {
        const char *unused = NULL;
        text = *++*word;
        if (!text || strncmp(text, "--", 2) == 0 || match_option(command, text, &unused))
            return FAIL_USAGE(command->name, "%s needs a value, %s", option->name,
                              option->placeholder);
    }
    return parse_value(parsed, id, text);
}

static bool check_exclusions(const arguments *parsed, const option_spec *option) {
    for (size_t i = 0; i < COUNT_OF(option->excludes); i++)
        if (parsed->values[option->excludes[i]].text)
            return FAIL_USAGE(parsed->command->name, "%s does not go with %s",
                              option_specs[option->excludes[i]].name, option->name);
    return true;
}

static bool check_together(const arguments *parsed) {
    const command_spec *command = parsed->command;
    const char *reads_stdin = NULL;
    for (int i = 0; command->options[i]; i++) {
        const option_spec *option = &option_specs[command->options[i]];
        const char *text = parsed->values[command->options[i]].text;
        if (!text && i < command->required)
            return FAIL_USAGE(command->name, "%s needs %s", command->name,
                              option_usage(option).text);
        if (text && option->needs && !parsed->values[option->needs].text)
            return FAIL_USAGE(command->name, "%s needs %s", option->name,
                              option_specs[option->needs].name);
        if (text && !check_exclusions(parsed, option))
            return false;
        if (text && option->kind == VALUE_NUMBERS && strcmp(text, "-") == 0) {
            if (reads_stdin)
                return FAIL_USAGE(command->name, "%s and %s cannot both read standard input",
                                  reads_stdin, option->name);
            reads_stdin = option_title(option);
        }
    }
    return true;
}

bool arguments_is_help(const char *word) {
    const option_spec *help = &option_specs[OPTION_HELP];
    return strcmp(word, help->name) == 0 || strcmp(word, help->letter) == 0;
}

/* Where the words of another program begin, or NULL. They follow "--", which a command that has no
 * other operand does not need. */
static char *const *find_program(const command_spec *command, char *const *word) {
    if (!command_takes(command, VALUE_COMMAND))
        return NULL;
    for (; *word; word++) {
        if (strcmp(*word, "--") == 0)
            return word + 1;
        if (**word != '-' && command->options[0] == OPTION_COMMAND)
            return word;
        const char *attached = NULL;
        const option_id id = match_option(command, *word, &attached);
        if (id && option_specs[id].kind != VALUE_NONE && !attached && word[1])
            word++;
    }
    return NULL;
}

static bool ask_for_help(arguments *parsed, const char *topic) {
    parsed->values[OPTION_TOPIC].text = topic;
    parsed->command = command_find("help");
    return true;
}

/* Finds the command of two words. `word` is NULL if the line ended. */
static bool find_in_group(const char *group, const char *word, arguments *parsed) {
    suggestion best = {.typed = span_of(word ? word : "")};
    for (const command_spec *command = command_specs; word && command->name; command++) {
        const char *own = command_within(command, group);
        if (own && strcmp(own, word) == 0) {
            parsed->command = command;
            return true;
        }
        if (own)
            offer(&best, own);
    }
    return FAIL_USAGE(group, "%s is followed by one of %s%s%s%s%s", group,
                      group_joined(group, ", ").text, word ? ", not '" : "", word ? word : "",
                      word ? "'" : "", best.text);
}

bool arguments_parse(char *const *words, arguments *parsed) {
    *parsed = (arguments){.command = command_find(arguments_is_help(*words) ? "help" : *words)};
    if (parsed->command == command_find("help") && words[1] && command_is_group(words[1]) &&
        words[2] && !words[3])
        return find_in_group(words[1], words[2], parsed) &&
               ask_for_help(parsed, parsed->command->name);
    if (command_is_group(*words)) {
        if (words[1] && arguments_is_help(words[1]))
            return ask_for_help(parsed, *words);
        if (!find_in_group(words[0], words[1], parsed))
            return false;
        words++;
    }
    if (!parsed->command) {
        suggestion best = nearest(*words, command_name_at);
        offer(&best, "--version");
        return FAIL_USAGE(NULL, "there is no command '%s'%s", *words, best.text);
    }
    char *const *program = find_program(parsed->command, words + 1);
    for (char *const *word = words + 1; *word && word != program && strcmp(*word, "--") != 0;
         word++)
        if (arguments_is_help(*word))
            return ask_for_help(parsed, parsed->command->name);

    bool options_ended = false;
    for (char *const *word = words + 1; *word; word++) {
        if (word == program) {
            parsed->values[OPTION_COMMAND] = (option_value){.text = *word, .words = word};
            break;
        }
        if (options_ended || (*word)[0] != '-' || !(*word)[1]) {
            if (!parse_value(parsed, parsed->command->options[0], *word))
                return false;
        } else if (strcmp(*word, "--") == 0) {
            options_ended = true;
        } else if (!parse_option(parsed, &word)) {
            return false;
        }
    }
    return check_together(parsed);
}
