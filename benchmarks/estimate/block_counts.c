// A QEMU 7.2 plugin that counts the executions of each translation block of an ARM64 guest.
//
// The guest brackets each measured region with close(START_DESCRIPTOR) and close(STOP_DESCRIPTOR). At the end of a region,
// the plugin appends a line to the file that its argument `output=PATH` names: a JSON array that holds
// [execution count, address, symbol, [instruction words]] for each block that ran. The counters are not atomic, so the
// measured work must run on one thread.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Debian ships no qemu-plugin.h. These declarations are those of plugin API version 1.
struct qemu_plugin_tb;
struct qemu_plugin_insn;
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *, size_t index);
const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *);
const char *qemu_plugin_insn_symbol(const struct qemu_plugin_insn *);
void qemu_plugin_register_vcpu_tb_exec_inline(struct qemu_plugin_tb *, int operation, void *counter, uint64_t increment);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t, uint64_t, uint64_t, uint64_t,
                                                                uint64_t, uint64_t, uint64_t, uint64_t, uint64_t));
constexpr int INLINE_ADD_U64 = 0;
int qemu_plugin_version = 1;

constexpr int64_t CLOSE_SYSCALL = 57;
constexpr uint64_t START_DESCRIPTOR = 0x7fff'fff0;
constexpr uint64_t STOP_DESCRIPTOR = 0x7fff'fff1;

struct block {
    struct block *next;
    uint64_t execution_count, address;
    const char *symbol;
    size_t word_count;
    uint32_t words[];
};

// QEMU serializes translation, but another guest thread may traverse the list meanwhile.
static struct block *_Atomic blocks;
static FILE *output;

static void instrument_block(uint64_t, struct qemu_plugin_tb *translation) {
    size_t word_count = qemu_plugin_tb_n_insns(translation);
    struct block *block = malloc(sizeof *block + word_count * sizeof *block->words);
    if (block == nullptr) {
        perror("allocate a block");
        abort();
    }
    const char *symbol = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(translation, 0));
    *block = (struct block){
        .next = blocks, .address = qemu_plugin_tb_vaddr(translation), .symbol = symbol ? symbol : "", .word_count = word_count};
    for (size_t i = 0; i < word_count; i++) {
        memcpy(&block->words[i], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translation, i)), sizeof *block->words);
    }
    blocks = block;
    qemu_plugin_register_vcpu_tb_exec_inline(translation, INLINE_ADD_U64, &block->execution_count, 1);
}

static void write_block(const struct block *block) {
    fprintf(output, "[%" PRIu64 ",%" PRIu64 ",\"", block->execution_count, block->address);
    for (const char *character = block->symbol; *character; character++) {
        // The names of generic Go functions can contain quoted struct tags.
        fprintf(output, *character == '"' || *character == '\\' ? "\\%c" : "%c", *character);
    }
    fputs("\",[", output);
    for (size_t i = 0; i < block->word_count; i++) {
        fprintf(output, "%s%" PRIu32, i > 0 ? "," : "", block->words[i]);
    }
    fputs("]]", output);
}

static void write_counts() {
    const char *separator = "";
    fputc('[', output);
    for (const struct block *block = blocks; block; block = block->next) {
        if (block->execution_count > 0) {
            fputs(separator, output);
            write_block(block);
            separator = ",";
        }
    }
    fputs("]\n", output);
    fflush(output);
}

static void handle_syscall(uint64_t, unsigned, int64_t number, uint64_t descriptor, uint64_t, uint64_t, uint64_t, uint64_t,
                           uint64_t, uint64_t, uint64_t) {
    if (number == CLOSE_SYSCALL && descriptor == START_DESCRIPTOR) {
        for (struct block *block = blocks; block; block = block->next) {
            block->execution_count = 0;
        }
    } else if (number == CLOSE_SYSCALL && descriptor == STOP_DESCRIPTOR) {
        write_counts();
    }
}

int qemu_plugin_install(uint64_t id, const void *, int argc, char **argv) {
    constexpr char prefix[] = "output=";
    if (argc != 1 || strncmp(argv[0], prefix, strlen(prefix)) != 0) {
        fputs("block_counts needs one argument, output=PATH\n", stderr);
        return 1;
    }
    const char *path = argv[0] + strlen(prefix);
    output = fopen(path, "w");
    if (output == nullptr) {
        perror(path);
        return 1;
    }
    qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block);
    qemu_plugin_register_vcpu_syscall_cb(id, handle_syscall);
    return 0;
}
