/* The maploc program: the list of commands, their help, and the way into each.
 *
 * The files beside this one turn the command line into a request. The folders are:
 *
 *     commands/   a file for each command, and the parts that only they use
 *     listing/    lists of tensors, as inspect, plan and load print them
 *     scan/       going through tensors' values without loading them, for get, stats and diff
 *     output/     text that is safe on a terminal, tables and JSON
 *
 * The program uses only the library's public headers. */
#include "arguments.h"
#include "arithmetic.h"
#include "commands/checksums.h"
#include "flags.h"
#include "output/table.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const command commands[] = {
    {INSPECT, "inspect", 1, "FILE [FLAGS]", "list what a checkpoint holds",
     "Lists the tensors, the other top-level values, the metadata, and the devices\n"
     "written into a .pt2 archive or TorchScript code, and counts the parameters.\n"
     "Loads no weight. For a large model, start with --depth 3.",
     run_inspect},
    {GET, "get", 2, "FILE NAME [FLAGS]", "print a value, a tensor or a part of one",
     "Prints as JSON the value at a path such as optimizer.param_groups.0.lr, or a\n"
     "tensor as nested lists. 'fc.weight[0, :4]' is a part of one, as in Python.\n"
     "The empty NAME is the whole saved object. --raw writes bytes instead, such as\n"
     "those of a checkpoint inside this one.",
     run_get},
    {VERIFY, "verify", 1, "FILE [FLAGS]", "read all of it, and hold it against its checksums",
     "Reads every record, says which match their CRC-32 and which have none, names the\n"
     "damaged ones, and exits with 1 if there are any. With rules, reads only the\n"
     "records of the tensors that they take. Needs little memory, and no GPU.",
     run_verify},
    {STATS, "stats", 1, "FILE [FLAGS]", "show each tensor's range and mean, and find NaN",
     "Shows the least, the greatest and the mean of each tensor's finite values, and\n"
     "counts its NaN and infinities. Needs little memory, and no GPU.",
     run_stats},
    {DIFF, "diff", 2, "A B [FLAGS]", "compare the tensors of two checkpoints",
     "Lists the names, shapes, dtypes and values that differ, in any two formats, and\n"
     "exits with 1 if there are any. Values compare as in torch.allclose, NaN equal to\n"
     "NaN. With a tolerance, dtypes may differ. Rules apply to both files, and need\n"
     "match in only one. Needs little memory, and no GPU.",
     run_diff},
    {PLAN, "plan", 1, "FILE [FLAGS]", "show where each tensor would go, and why",
     "Shows each tensor's device, the rule that chose it, and the bytes per device.\n"
     "Reads no weight, and with --assume-gpus needs no GPU.",
     run_plan},
    {LOAD, "load", 1, "FILE [FLAGS]", "load it, verify it and time that",
     "Loads the tensors onto their devices, lists them, and frees them.", run_load},
    {CHECK, "check", 1, "FILE --input DEVICE [FLAGS]", "find device mismatches before inference",
     "Says whether the weights, and the devices in a .pt2 graph or TorchScript code,\n"
     "agree with the input's device. If not, says what to do and exits with 1. Of the\n"
     "weights it reads only the start of uint8 vectors, which may hold a checkpoint.",
     run_check},
    {REMAP, "remap", 2, "FILE OUT --map-location M [FLAGS]", "write a copy with other devices",
     "Writes a checkpoint that PyTorch loads on the new devices without a\n"
     "map_location. OUT appears whole or not at all, and may be FILE.",
     run_remap},
    {CONVERT, "convert", 2, "FILE OUT [FLAGS]", "write its tensors as safetensors or a state dict",
     "Writes the tensors, after the rules, to OUT: a .safetensors file, a state dict\n"
     "for torch.load (.pt, .pth, .bin, .ckpt), or with --shard-size a folder of shards.\n"
     "Needs little memory and no GPU. OUT appears whole or not at all, and may be FILE\n"
     "if that holds nothing but tensors.",
     run_convert},
    {DEVICES, "devices", 0, "[--json]", "list this machine's devices",
     "Lists the CPU and the GPUs with their memory, or says why there is no GPU.", run_devices},
};
static const size_t command_count = COUNT(commands);

static void print_overview(FILE *out) {
    fputs("usage: maploc COMMAND [ARGUMENTS]\n\n"
          "Loads PyTorch checkpoints without Python.\n\n",
          out);
    for (size_t i = 0; i < command_count; i++)
        fprintf(out, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nFor example:\n"
          "  maploc inspect model.pt\n"
          "  maploc diff model.pt model.safetensors\n"
          "  maploc load model.pt --map-location cpu\n"
          "  maploc plan model.pt --map-location auto --assume-gpus 8GiB,8GiB\n\n"
          "Exit status: 0 success, 1 a file or a device is at fault, 2 wrong usage.\n"
          "See also 'maploc COMMAND --help', 'maploc --version' and 'man maploc'.\n",
          out);
}

static void print_help(const command *chosen) {
    printf("usage: maploc %s %s\n\n%s\n\n", chosen->name, chosen->synopsis, chosen->description);
    table rows;
    table_begin(&rows, "ll");
    for (const flag *each = flags; each < flags + flag_count; each++) {
        if (!(each->commands & chosen->id)) continue;
        if (chosen->id & SCANNING && flag_is_of_devices(each)) continue;
        fprintf(table_cell(&rows), "  %s %s", each->name, each->form ? each->form : "");
        table_add(&rows, each->help);
    }
    table_end(&rows);
    if (chosen->id & OPENING)
        puts("\nFILE is a checkpoint, an index of shards or its folder, or - for standard input.\n"
             "It may be at http(s)://HOST/PATH, s3://BUCKET/KEY or hf://ORG/NAME[@REV][/PATH].");
    if (chosen->id & PLACING)
        puts("M may also be auto, balanced or round-robin, which place by memory.");
    if (chosen->id & (RULED | INSPECT))
        puts("A PATTERN is a dotted prefix of names, in which * stands for any text, or a\n"
             "layer's class, as in class:Embedding. Flags with a pattern may repeat.");
}

static const command *find_command(const char *name) {
    for (size_t i = 0; i < command_count; i++)
        if (strcmp(commands[i].name, name) == 0) return &commands[i];
    return NULL;
}

static outcome open_and_run(const command *chosen, request *asked) {
    if (!(chosen->id & OPENING)) return chosen->run(asked, NULL);
    maploc_error error;
    maploc_index *index = request_open(asked, 0, &error);
    if (!index) return fail_with(&error);
    if (chosen->id & WEIGHTLESS) warn_of_no_weight(asked, chosen->name);
    outcome result = flags_finish(asked, index);
    if (result == SUCCESS) result = chosen->run(asked, index);
    request_close(index);
    return result;
}

static outcome run(char **words) {
    bool help = is_help_flag(*words) || strcmp(*words, "help") == 0;
    if (help && !*++words) {
        print_overview(stdout);
        return SUCCESS;
    }
    if (strcmp(*words, "--version") == 0) {
        printf("maploc %s\n", maploc_version());
        return SUCCESS;
    }
    const command *chosen = find_command(*words);
    if (!chosen) return fail(WRONG_USAGE, "'%s' is no command; see 'maploc --help'", *words);
    if (help || asks_for_help(words + 1)) {
        print_help(chosen);
        return SUCCESS;
    }
    request asked;
    request_begin(&asked);
    outcome result = read_arguments(chosen, words + 1, &asked);
    if (result == SUCCESS) result = open_and_run(chosen, &asked);
    request_end(&asked);
    return result;
}

int main(int argc, char **argv) {
    /* Output is UTF-8 in any locale; this only gives wcwidth its tables. */
    if (!setlocale(LC_CTYPE, "C.UTF-8")) setlocale(LC_CTYPE, "");
    /* A limit on file size then shows as a failed write, which remap cleans up after. */
    signal(SIGXFSZ, SIG_IGN);
    /* Without TZ, libzip has glibc look at this file again for each entry of an archive. */
    setenv("TZ", ":/etc/localtime", 0);
    if (argc < 2) {
        print_overview(stderr);
        return WRONG_USAGE;
    }
    outcome result = run(argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        result = fail(FAULT, "cannot write to standard output: %s", strerror(errno));
    return (int)result;
}
