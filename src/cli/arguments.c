#include "arguments.h"

#include "flags.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

bool is_help_flag(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

bool asks_for_help(char **words) {
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (is_help_flag(*words)) return true;
    return false;
}

/* "-" is standard input, and "-1" may be a dict's key. */
static bool is_flag(const char *word) {
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

static const flag *find_flag(const command *chosen, const char *word, size_t length) {
    for (const flag *each = flags; each < flags + flag_count; each++)
        if (each->commands & chosen->id && strncmp(each->name, word, length) == 0 &&
            !each->name[length])
            return each;
    return NULL;
}

/* Takes the flag at `*words`, and leaves that at its value if this is a word of its own. */
static outcome read_flag(const command *chosen, char ***words, bool first_pass, request *asked) {
    const char *word = **words;
    size_t length = strcspn(word, "=");
    const flag *found = find_flag(chosen, word, length);
    if (!found)
        return fail(WRONG_USAGE, "%s has no flag %.*s; see 'maploc %s --help'", chosen->name,
                    (int)length, word, chosen->name);
    const char *value = word[length] ? word + length + 1 : NULL;
    if (value && !found->form) return fail(WRONG_USAGE, "%s takes no value", found->name);
    if (!value && found->form) {
        value = *++*words;
        if (!value || strncmp(value, "--", 2) == 0)
            return fail(WRONG_USAGE, "%s needs a value: %s", found->name, found->form);
    }
    return flag_comes_first(found) == first_pass ? flag_apply(found, value, asked) : SUCCESS;
}

static outcome read_words(const command *chosen, char **words, bool first_pass, request *asked) {
    size_t operand_count = 0;
    for (bool flags_ended = false; *words; words++) {
        if (flags_ended || !is_flag(*words)) {
            if (operand_count == chosen->operand_count)
                return fail(WRONG_USAGE, "unexpected argument '%s'; usage: maploc %s %s", *words,
                            chosen->name, chosen->synopsis);
            asked->operands[operand_count++] = *words;
        } else if (strcmp(*words, "--") == 0) {
            flags_ended = true;
        } else {
            outcome result = read_flag(chosen, &words, first_pass, asked);
            if (result != SUCCESS) return result;
        }
    }
    if (operand_count == chosen->operand_count) return SUCCESS;
    return fail(WRONG_USAGE, "too few arguments; usage: maploc %s %s", chosen->name,
                chosen->synopsis);
}

static outcome settle_rank(request *asked) {
    if (asked->rank < 0 && asked->world < 0) {
        if (!asked->has_slices || asked->has_policy_file) return SUCCESS;
        return fail(WRONG_USAGE, "--slice needs --rank and --world");
    }
    if (asked->rank < 0 || asked->world < 0)
        return fail(WRONG_USAGE, "--rank and --world go together");
    if (asked->rank >= asked->world)
        return fail(WRONG_USAGE, "--rank counts from 0, so it must be less than --world");
    /* Planning reports it if this fails. */
    maploc_policy_rank(asked->policy, (int)asked->rank, (int)asked->world);
    return SUCCESS;
}

static outcome check_complete(const command *chosen, const request *asked) {
    if (chosen->id == CHECK && asked->input.type == MAPLOC_DEVICE_UNSET)
        return fail(WRONG_USAGE, "check needs --input, the device of the model's input");
    if (chosen->id == REMAP && asked->map.kind == MAPLOC_MAP_NONE)
        return fail(WRONG_USAGE, "remap needs --map-location, such as --map-location cpu");
    if (chosen->id & (REMAP | CONVERT) && strcmp(asked->operands[1], "-") == 0)
        return fail(WRONG_USAGE, "%s writes to a file, not to standard output", chosen->name);
    if (chosen->id == DIFF && !strcmp(asked->operands[0], "-") && !strcmp(asked->operands[1], "-"))
        return fail(WRONG_USAGE, "only one of A and B can be standard input");
    if (asked->raw && asked->json) return fail(WRONG_USAGE, "give --raw or --json, not both");
    if (chosen->operand_count && strcmp(asked->operands[0], "-") == 0 && isatty(STDIN_FILENO))
        return fail(WRONG_USAGE, "standard input is a terminal; pipe a checkpoint in, or name one");
    return SUCCESS;
}

outcome read_arguments(const command *chosen, char **words, request *asked) {
    outcome result = read_words(chosen, words, true, asked);
    if (result == SUCCESS) result = read_words(chosen, words, false, asked);
    if (result == SUCCESS) result = settle_rank(asked);
    if (result == SUCCESS) result = check_complete(chosen, asked);
    if (chosen->id & PLACING) asked->options.policy = asked->policy;
    return result;
}
