/* Says what a file is that is no checkpoint, and what to do with it. */
#include "format/refusal.h"

#include "base/checked.h"
#include "base/text.h"
#include "format/file_names.h"
#include "format/readers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AT(offset, bytes) offset, bytes, sizeof(bytes) - 1
#define WRAPPED(kind, command)                                                                     \
    kind ", which may hold a checkpoint; unpack it with `" command "` first"
#define FOREIGN(kind, advice) kind ", not a PyTorch checkpoint; " advice
#define ORIGINAL ", or get the checkpoint that it was made from"
#define DOWNLOAD "a download failed, so check the address and your access, and download it again"
#define GGML FOREIGN("a GGML model", "load it with whisper.cpp or llama.cpp" ORIGINAL)
#define NUMPY "read it with numpy.load, and write its arrays with torch.save"

enum {
    HEAD_BYTES = 512,
    QUOTED_BYTES = 120,
    TAR_NAME_BYTES = 100
};

static const struct signature {
    size_t offset;
    const char *bytes;
    size_t length;
    const char *verdict;
} signatures[] = {
    {AT(0, "version https://git-lfs"),
     "a Git LFS pointer, not the checkpoint that it stands for; run `git lfs install` and `git lfs "
     "pull` in its repository, or download the file itself"},
    {AT(0, "/annex/objects/"),
     "a git-annex pointer, not the checkpoint that it stands for; run `git annex get` on it"},
    {AT(0, "\x1f\x8b"), WRAPPED("a gzip file", "gunzip < FILE > OUT")},
    {AT(0, "BZh"), WRAPPED("a bzip2 file", "bunzip2 < FILE > OUT")},
    {AT(0, "\xfd\x37zXZ"), WRAPPED("an xz file", "unxz < FILE > OUT")},
    {AT(0, "\x28\xb5\x2f\xfd"), WRAPPED("a Zstandard file", "unzstd < FILE > OUT")},
    {AT(0, "\x04\x22\x4d\x18"), WRAPPED("an LZ4 file", "unlz4 < FILE > OUT")},
    {AT(0, "7z\xbc\xaf\x27\x1c"), WRAPPED("a 7-Zip archive", "7z x FILE")},
    {AT(0, "Rar!\x1a\x07"), WRAPPED("a RAR archive", "unrar x FILE")},
    {AT(0, "GGUF"), FOREIGN("a GGUF model", "load it with llama.cpp or ggml" ORIGINAL)},
    {AT(0, "lmgg"), GGML},
    {AT(0, "fmgg"), GGML},
    {AT(0, "tjgg"), GGML},
    {AT(0, "\x89HDF\r\n"),
     FOREIGN("an HDF5 file, as Keras writes", "read it with Keras or h5py, and write its arrays "
                                              "with torch.save")},
    {AT(0, "\x93NUMPY"), FOREIGN("a NumPy .npy file", NUMPY)},
    {AT(4, "TFL3"), FOREIGN("a TensorFlow Lite model", "load it with LiteRT" ORIGINAL)},
    {AT(4, "ORTM"), FOREIGN("an ONNX Runtime model", "load it with ONNX Runtime" ORIGINAL)},
    {AT(4, "ET12"), FOREIGN("an ExecuTorch program", "load it with ExecuTorch" ORIGINAL)},
    {AT(4, "FT01"),
     FOREIGN("the data of an ExecuTorch program", "load it with ExecuTorch" ORIGINAL)},
    {AT(4, "PTMF"),
     "a mobile TorchScript module in the flatbuffer format, which is not read; with the PyTorch "
     "that wrote it, save it with _use_flatbuffer=False, or with torch.jit.save"},
    {AT(4, "\x01\0\0\0\x03\0\0\0V 1"),
     FOREIGN("a file of Lua Torch", "read it with the torchfile package, and write its arrays "
                                    "with torch.save")},
    {AT(0, "\xff\xfe"), "UTF-16 text, not a checkpoint; save an index of shards as UTF-8"},
    {AT(0, "\xfe\xff"), "UTF-16 text, not a checkpoint; save an index of shards as UTF-8"},
};

/* The first bytes of a file, followed by zeros. */
typedef struct head {
    unsigned char bytes[HEAD_BYTES + 1];
    size_t length;
} head;

static maploc_status read_head(const ml_source *source, uint64_t offset, head *start,
                               maploc_error *error) {
    *start = (head){.length = ml_min(source->size - offset, HEAD_BYTES)};
    return ml_source_read(source, start->bytes, start->length, offset, error);
}

static bool is_tar(const head *start) {
    return memcmp(start->bytes + 257, "ustar", 5) == 0;
}

/* Protobuf: field 1, the small IR version, and then one of the fields that can follow it. */
static bool is_onnx(const unsigned char *bytes) {
    return bytes[0] == 0x08 && bytes[1] >= 2 && bytes[1] < 32 && bytes[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a\x42", bytes[2]);
}

static bool is_zlib(const unsigned char *bytes) {
    return bytes[0] == 0x78 && (0x7800 + bytes[1]) % 31 == 0;
}

static bool is_blank(unsigned char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_text(const head *start) {
    size_t plain = 0;
    for (size_t i = 0; i < start->length; i++) {
        if (start->bytes[i] < ' ' && !is_blank(start->bytes[i])) return false;
        plain += start->bytes[i] < 0x80;
    }
    return plain > start->length / 2;
}

/* Servers refuse in JSON with keys such as these. `lower` is in lower case. */
static bool is_refusal_in_json(const char *lower) {
    static const char *const keys[] = {"error",  "errors", "message", "msg",
                                       "detail", "status", "code",    "reason"};
    for (size_t i = 0; i < ML_COUNT_OF(keys); i++) {
        char key[16];
        snprintf(key, sizeof key, "\"%s\"", keys[i]);
        const char *found = strstr(lower, key);
        if (found && found[strlen(key) + (found[strlen(key)] == ' ')] == ':') return true;
    }
    return false;
}

/* A server's answer says why it refused, so its start is quoted, on one line. */
static maploc_status refuse_text(const head *start, uint64_t size, maploc_error *error) {
    char text[HEAD_BYTES + 1], lower[HEAD_BYTES + 1];
    size_t length = 0;
    for (size_t i = memcmp(start->bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; i < start->length; i++) {
        unsigned char byte = is_blank(start->bytes[i]) ? ' ' : start->bytes[i];
        if (byte == ' ' && (length == 0 || text[length - 1] == ' ')) continue;
        lower[length] = (char)(byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte);
        text[length++] = (char)byte;
    }
    while (length > 0 && text[length - 1] == ' ') length--;
    text[length] = lower[length] = '\0';

    const char *more = length > QUOTED_BYTES ? "..." : "";
    if (length == 0)
        return ml_refuse(error, "empty but for white space; download or save it again");
    if (text[0] != '{' && text[0] != '<' && strstr(text, "\"weight_map\""))
        return ml_refuse(error, "an index of shards with text before its JSON; remove all that "
                                "stands around its outer braces");
    if (text[0] == '<' &&
        (strstr(lower, "html") || strstr(lower, "<head") || strstr(lower, "<body")))
        return ml_refuse(error, "an HTML page, not a checkpoint: " DOWNLOAD
                                ", by a link to the raw file and not to its page");
    if (text[0] == '<')
        return ml_refuse(error, "XML (%.*s%s), not a checkpoint: " DOWNLOAD, QUOTED_BYTES, text,
                         more);
    /* A tokenizer's vocabulary has every word as a key, but no server's refusal is that long. */
    bool is_array =
        text[0] == '[' && (strchr("{[\"", text[1 + (text[1] == ' ')]) || text[length - 1] == ']');
    bool is_json = text[0] == '{' || is_array;
    if (is_json && (size > 4 * ML_KIB || !is_refusal_in_json(lower)))
        return ml_refuse(error,
                         "JSON without a weight_map (%.*s%s), such as a model's config.json: it "
                         "holds no weights; open the file of the weights, or their folder",
                         QUOTED_BYTES, text, more);
    return ml_refuse(error,
                     "%s (%.*s%s), not a checkpoint: either it is the wrong file, or " DOWNLOAD,
                     is_json ? "JSON without a weight_map" : "text", QUOTED_BYTES, text, more);
}

/* One shard would load too, and pass for the whole model. */
static bool may_be_shard(const char *name) {
    return strstr(name, "-of-") != NULL;
}

static void append_folder_of(const char *name, maploc_error *error) {
    const char *slash = strrchr(name, '/');
    if (slash)
        ml_error_append(error, "the folder %.*s", (int)ml_min((size_t)(slash - name), 200), name);
    else
        ml_error_append(error, "the folder that you unpack it into");
}

static size_t folder_length(const char *member) {
    const char *slash = memrchr(member, '/', strnlen(member, TAR_NAME_BYTES));
    return slash ? (size_t)(slash - member) : 0;
}

/* A member is a header of 512 bytes, with its name at 0 and its size in octal at 124, and then its
 * contents. Only the first members are looked at. */
static maploc_status refuse_tar(const ml_source *source, head *header, maploc_error *error) {
    char outermost[TAR_NAME_BYTES + 1] = {0};
    size_t count = 0;
    uint64_t offset = 0;
    for (int i = 0; i < 256 && is_tar(header); i++) {
        const char *name = (const char *)header->bytes;
        bool regular = header->bytes[156] == '0';
        if (regular && ml_checkpoint_stem(name, strnlen(name, TAR_NAME_BYTES)) &&
            (count++ == 0 || folder_length(name) < folder_length(outermost)))
            memcpy(outermost, name, TAR_NAME_BYTES);
        uint64_t size = ml_min(strtoull(name + 124, NULL, 8), source->size);
        offset += HEAD_BYTES + ml_round_up(size, HEAD_BYTES);
        if (offset >= source->size) break;
        ML_TRY(read_head(source, offset, header, error));
    }
    if (count == 0) return ml_refuse(error, WRAPPED("a tar archive", "tar -xf FILE"));
    ml_error_set(error, MAPLOC_ERROR_NOT_CHECKPOINT,
                 "a tar archive around a checkpoint; unpack it with `tar -xf` and open ");
    if (count > 1 || may_be_shard(outermost))
        append_folder_of(outermost, error);
    else
        ml_error_append(error, "%s", outermost);
    return MAPLOC_ERROR_NOT_CHECKPOINT;
}

maploc_status ml_refuse_file(const ml_source *source, maploc_error *error) {
    if (source->size == 0) return ml_refuse(error, "the file is empty; download or save it again");
    head start;
    ML_TRY(read_head(source, 0, &start, error));
    const unsigned char *bytes = start.bytes;
    if (is_tar(&start)) return refuse_tar(source, &start, error);
    for (size_t i = 0; i < ML_COUNT_OF(signatures); i++)
        if (memcmp(bytes + signatures[i].offset, signatures[i].bytes, signatures[i].length) == 0)
            return ml_refuse(error, "%s", signatures[i].verdict);
    if (is_onnx(bytes))
        return ml_refuse(error, FOREIGN("an ONNX model", "load it with ONNX Runtime" ORIGINAL));
    if (is_text(&start)) return refuse_text(&start, source->size, error);
    if (is_zlib(bytes))
        return ml_refuse(error,
                         FOREIGN("a zlib stream, as joblib.dump writes",
                                 "read it with what wrote it, and write it with torch.save"));
    if (start.length <= 8)
        return ml_fail(error, MAPLOC_ERROR_CORRUPT,
                       "truncated: %s are too few for any checkpoint; download or save it again",
                       ml_size_name(source->size).text);
    if (bytes[0] == 0 && memcmp(bytes, bytes + 1, start.length) == 0)
        return ml_refuse(error, "it starts with nothing but zeros, as an unfinished download or a "
                                "crash while saving leaves a file; download or save it again");
    return ml_refuse(
        error,
        "not a checkpoint: it starts with %02x %02x %02x %02x %02x %02x %02x %02x, as "
        "nothing from torch.save, torch.jit.save or safetensors does; check that it is "
        "the right file, and neither encrypted nor one part of a split one",
        bytes[0], bytes[1], bytes[2], bytes[3], bytes[4], bytes[5], bytes[6], bytes[7]);
}

/* A zip archive is known by the end of an entry's name. The first row that fits counts. */
static const struct {
    const char *end, *verdict;
} telltales[] = {
    {ML_PACKAGE_LANDMARK,
     "a torch.package, which needs Python; read it with torch.package.PackageImporter, and write "
     "the model's state_dict() with torch.save"},
    {"archive_format", "a .pt2 archive with no model in it, or a zip archive of several unpacked "
                       "ones; export the model again, or zip each one's folder by itself"},
    {".distcp",
     "a zip archive around a distributed checkpoint; unzip it, and " ML_DISTRIBUTED_ADVICE},
    {".weights.h5", FOREIGN("a Keras model", "load it with Keras")},
    {"data.pkl", "a zip archive of several unpacked checkpoints; zip each one's folder by itself"},
};

static bool is_mac_litter(const char *name) {
    return ml_starts_with(name, "__MACOSX/");
}

static bool names_checkpoint(const char *name) {
    return !is_mac_litter(name) && ml_checkpoint_stem(name, strlen(name));
}

/* Appends what to open. False if there is nothing. */
static bool append_checkpoints(const ml_zip *zip, maploc_error *error) {
    enum {
        NAMED = 6
    };
    for (size_t i = 0; i < ml_zip_count(zip); i++) {
        const char *name = ml_zip_name(zip, i);
        if (!names_checkpoint(name) || !may_be_shard(name)) continue;
        append_folder_of(name, error);
        return true;
    }
    size_t count = 0;
    for (size_t i = 0; i < ml_zip_count(zip); i++) {
        const char *name = ml_zip_name(zip, i);
        if (!names_checkpoint(name)) continue;
        if (count < NAMED) ml_error_append(error, "%s%.200s", count ? " or " : "", name);
        if (count++ == NAMED) ml_error_append(error, " or another");
    }
    return count > 0;
}

static size_t count_ending_with(const ml_zip *zip, const char *end) {
    size_t count = 0;
    for (size_t i = 0; i < ml_zip_count(zip); i++)
        count += !is_mac_litter(ml_zip_name(zip, i)) && ml_ends_with(ml_zip_name(zip, i), end);
    return count;
}

maploc_status ml_refuse_zip(const ml_zip *zip, maploc_error *error) {
    size_t count = ml_zip_count(zip);
    if (count == 0) return ml_refuse(error, "an empty zip archive; download or save it again");
    for (size_t i = 0; i < ML_COUNT_OF(telltales); i++)
        if (count_ending_with(zip, telltales[i].end))
            return ml_refuse(error, "%s", telltales[i].verdict);
    if (count_ending_with(zip, ".npy") == count)
        return ml_refuse(error, FOREIGN("a NumPy .npz archive", NUMPY));
    ml_error_set(error, MAPLOC_ERROR_NOT_CHECKPOINT,
                 "a zip archive around a checkpoint; unzip it and open ");
    if (append_checkpoints(zip, error)) return MAPLOC_ERROR_NOT_CHECKPOINT;
    return ml_refuse(
        error,
        "a zip archive that is no checkpoint, since it has no data.pkl; unzip it and see "
        "what it holds, such as %.200s",
        ml_zip_name(zip, 0));
}
