/* maploc devices: this machine's CPU and GPUs. */
#include "arithmetic.h"
#include "commands.h"
#include "output/json.h"
#include "output/table.h"
#include "output/text.h"

#include <inttypes.h>

typedef struct device_facts {
    maploc_device_text name;
    char make[256];
    uint64_t free_bytes, total_bytes;
    bool current;
    maploc_error error; /* why it could not be asked, as when another process holds it alone */
} device_facts;

/* Position 0 is the CPU, and the GPUs follow. */
static void ask(int position, device_facts *facts) {
    maploc_device device = position ? maploc_cuda(position - 1) : maploc_cpu();
    *facts = (device_facts){.name = maploc_device_name(device),
                            .current = position && device.index == maploc_cuda_current_device()};
    if (maploc_device_describe(device, facts->make, sizeof facts->make, &facts->error) == MAPLOC_OK)
        maploc_device_memory(device, &facts->free_bytes, &facts->total_bytes, &facts->error);
}

static void print_json(int gpu_count, const char *no_gpu_reason) {
    fputs("{\"devices\": [", stdout);
    for (int position = 0; position <= gpu_count; position++) {
        device_facts facts;
        ask(position, &facts);
        print_json_next_line(stdout, (size_t)position);
        printf("{\"device\": \"%s\"", facts.name.text);
        print_json_member(stdout, "name", facts.make);
        if (position) printf(", \"current\": %s", bool_name(facts.current));
        if (facts.error.code != MAPLOC_OK)
            print_json_member(stdout, "error", facts.error.message);
        else
            printf(", \"free_bytes\": %" PRIu64 ", \"total_bytes\": %" PRIu64, facts.free_bytes,
                   facts.total_bytes);
        putchar('}');
    }
    putchar(']');
    print_json_member(stdout, "no_gpu_reason", no_gpu_reason);
    puts("}");
}

static void print_table(int gpu_count, const char *no_gpu_reason) {
    static const char *const headings[] = {"DEVICE", "FREE", "TOTAL", "NAME"};
    table rows;
    table_begin(&rows, "lrrl");
    for (size_t i = 0; i < COUNT(headings); i++) table_add(&rows, headings[i]);
    for (int position = 0; position <= gpu_count; position++) {
        device_facts facts;
        ask(position, &facts);
        bool known = facts.error.code == MAPLOC_OK;
        table_add(&rows, facts.name.text);
        table_add(&rows, known ? size_name(facts.free_bytes).text : "?");
        table_add(&rows, known ? size_name(facts.total_bytes).text : "?");
        table_add(&rows, known ? facts.make : facts.error.message);
    }
    table_end(&rows);
    if (no_gpu_reason) printf("\n%s\n", no_gpu_reason);
}

outcome run_devices(request *asked, const maploc_index *index) {
    (void)index;
    int gpu_count = maploc_cuda_device_count();
    device_facts absent;
    if (gpu_count == 0) ask(1, &absent);
    (asked->json ? print_json : print_table)(gpu_count, gpu_count ? NULL : absent.error.message);
    return SUCCESS;
}
