/* The C++ header, as a user meets it. Expected values are PyTorch's, from the fixtures'
 * .expected.json files and map_location.json. cmocka's longjmp would skip destructors, so checks
 * throw instead. */
#include <maploc/maploc.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <future>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include <fcntl.h>
#include <unistd.h>

#define EXPECT(...) expect((__VA_ARGS__), __LINE__, #__VA_ARGS__)
#define EXPECT_ERROR(code, word, ...) EXPECT(fails(code, word, [&] { (void)(__VA_ARGS__); }))
#define EXPECT_THROWN(Type, ...) EXPECT(throws<Type>([&] { (void)(__VA_ARGS__); }))

namespace {

using Shape = std::vector<std::int64_t>;
struct Mine {}; /* an exception that only a callback can have thrown */

void expect(bool holds, int line, const char *text) {
    if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + text);
}

bool fails(maploc_status code, const char *word, const std::function<void()> &body) {
    try {
        body();
    } catch (const maploc::Error &error) {
        if (error.code() == code && std::strstr(error.what(), word)) return true;
        std::cerr << maploc_status_name(error.code()) << ": " << error.what() << '\n';
    }
    return false;
}

template <class Exception> bool throws(const std::function<void()> &body) {
    try {
        body();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

std::string fixture(const std::string &name) {
    return FIXTURES "/made/" + name;
}

std::string contents(const std::string &path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
}

/* PyTorch's CRC-32 of a tensor's values. */
std::uint32_t expected_digest(const std::string &file, const std::string &name) {
    std::string json = contents(fixture(file + ".expected.json")), key = "\"crc32\": \"";
    std::size_t at = json.find(key, json.find("{\"name\": \"" + name + "\""));
    return static_cast<std::uint32_t>(std::stoul(json.substr(at + key.size(), 8), nullptr, 16));
}

/* Bit by bit, so that it shares nothing with the library's. */
template <class Range> std::uint32_t digest_of(const Range &floats) {
    std::uint32_t crc = ~0u;
    for (float value : floats) {
        std::uint32_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        crc ^= bits;
        for (int bit = 0; bit < 32; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

maploc::Options two_gpus() {
    maploc::Options options;
    options.machine = maploc::Machine{{1u << 30, 1u << 30}};
    return options;
}

/* devices.pt was saved as "cuda:0 cuda:1 cpu cuda:1 cuda:0 ". */
std::string placed(const maploc::Map &map) {
    std::ostringstream devices;
    for (maploc::Tensor tensor : maploc::open(fixture("devices.pt")).plan(map, two_gpus()))
        devices << tensor.device() << ' ';
    return devices.str();
}

void devices() {
    EXPECT(maploc::Device("cuda:1") == maploc::cuda(1) && maploc::cpu() == "cpu");
    EXPECT(maploc::cuda(1).is_cuda() && !maploc::meta().is_cpu() &&
           maploc::cuda().name() == "cuda");
    EXPECT(maploc::cpu().memory().total_bytes > 0 && !maploc::cpu().describe().empty());
    EXPECT(maploc::parse_size("2KiB") == 2048 && maploc::version() == maploc_version());
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "gpu", maploc::Device("gpu"));
    try {
        maploc::load(fixture("absent.pt"));
        EXPECT(false);
    } catch (const maploc::Error &error) {
        EXPECT(error.code() == MAPLOC_ERROR_IO && error.system_error() == ENOENT);
    }
}

void plain_maps() {
    const char *saved = "cuda:0 cuda:1 cpu cuda:1 cuda:0 ", *on_cpu = "cpu cpu cpu cpu cpu ";
    EXPECT(placed({}) == saved && placed(std::nullopt) == saved);
    EXPECT(placed("cpu") == on_cpu && placed(std::string("cpu")) == on_cpu);
    EXPECT(placed(std::string_view("cpux", 3)) == on_cpu);
    EXPECT(placed(maploc::cpu()) == on_cpu && placed(maploc_cpu()) == on_cpu);
    EXPECT_ERROR(MAPLOC_ERROR_NO_DEVICE, "cuda:2", placed("cuda:2"));
}

void dict_maps() {
    const char *half_mapped = "cpu cuda:1 cpu cuda:1 cpu ";
    EXPECT(placed({{"cuda:0", "cpu"}}) == half_mapped);
    EXPECT(placed({{"cuda:0", maploc::cpu()}}) == half_mapped);
    EXPECT(placed({{std::string("cuda:0"), std::string("cpu")}}) == half_mapped);
    EXPECT(placed(std::map<std::string, std::string>{{"cuda:0", "cpu"}}) == half_mapped);
    EXPECT(placed(std::map<std::string, maploc::Device>{{"cuda:0", "cpu"}}) == half_mapped);
    EXPECT(placed({{"cuda:0", "cuda:1"}, {"cuda:1", "cuda:0"}}) ==
           "cuda:1 cuda:0 cpu cuda:0 cuda:1 ");
    EXPECT(placed({{"cuda:0", "cpu"}, {"cuda:1", "meta"}, {"cpu", "cuda:1"}}) ==
           "cpu meta cuda:1 meta cpu ");
    EXPECT(maploc::load(fixture("state-dict-cuda.pt"), {{"cuda:0", "cpu"}}).device().is_cpu());
    EXPECT(maploc::load(fixture("devices.pt"), {{"cuda:0", "cpu"}, {"cuda:1", "cpu"}}).size() == 5);
}

void callback_maps() {
    std::ostringstream calls;
    EXPECT(placed([&](maploc::Storage storage) {
               calls << storage.saved() << '/' << storage.nbytes();
               for (maploc::Tensor tensor : storage) calls << '/' << tensor.name();
               calls << ' ';
               return storage.nbytes() >= 32 ? "cuda:1" : "cpu";
           }) == "cuda:1 cuda:1 cpu cuda:1 cpu ");
    EXPECT(calls.str() == "cuda:0/32/a cuda:1/64/b/b_row cpu/12/c cuda:0/4/d ");
    EXPECT(placed([](const auto &storage) -> std::optional<maploc::Device> {
               if (storage.planned_bytes("cpu") == 0) return maploc::cpu();
               return std::nullopt;
           }) == "cpu cuda:1 cpu cuda:1 cuda:0 ");
    EXPECT(placed([](maploc::Storage storage) {
               return storage->id == 1 ? maploc::meta() : maploc::Placement::skip();
           }) == "meta meta ");
}

void views() {
    auto model = maploc::load(fixture("views.pt"));
    for (const char *name : {"base", "transposed", "row", "column", "window", "expanded", "scalar",
                             "channels_last", "tail_only"}) {
        std::uint32_t expected = expected_digest("views.pt", name);
        EXPECT(digest_of(model[name].view<const float>()) == expected);
        EXPECT(digest_of(model[name].to_vector<float>()) == expected);
        EXPECT(model[name].digest() == expected);
    }
    auto base = model["base"].view<float>(), window = model["window"].view<float>();
    EXPECT(window.shape().to_vector() == Shape{2, 5} && model["window"].stride()[0] == 16);
    EXPECT(&window(1, 4) == &base(3, 6) && &window.at(1u, 4L) == &window[9]);
    EXPECT(&model["transposed"].view<float>()(7, 2) == model["base"].data<float>() + 2 * 8 + 7);
    EXPECT(&model["scalar"].view<float>().at() == model["scalar"]->data);
    EXPECT(model["empty"].view<float>().size() == 0 && model["empty"].to_vector<float>().empty());
    EXPECT_THROWN(std::out_of_range, window.at(2, 0));
    EXPECT_THROWN(std::out_of_range, window.at(0, -1));
    EXPECT_THROWN(std::out_of_range, window.at(0));
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "float32, not float64", model["base"].view<double>());
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "row-major", model["transposed"].data<float>());
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "not on cuda:0", model["base"].data<float>("cuda:0"));
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "nothing", model["nothing"]);
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "99", model[99]);
    EXPECT(model[0].name() == "base" && !model.find(std::string("base\0x", 6)));

    auto index = maploc::open(fixture("views.pt"));
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "not loaded", index["base"].view<float>());
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "not loaded", index.plan()["base"].view<float>());
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "on meta", index.load("meta")["base"].view<float>());
}

template <class... Types> bool reads_all(const maploc::Checkpoint &model) {
    return ((model[maploc_dtype_name(maploc::dtype_of<Types>)].template to_vector<Types>().size() *
                 sizeof(Types) ==
             model[maploc_dtype_name(maploc::dtype_of<Types>)].nbytes()) &&
            ...);
}

void element_types() {
    static_assert(maploc::dtype_of<long long> == MAPLOC_INT64);
    static_assert(maploc::dtype_of<unsigned short> == MAPLOC_UINT16);
    auto model = maploc::load(fixture("dtypes.pt"));
    EXPECT(
        reads_all<bool, float, double, maploc::Float16, maploc::BFloat16, std::int8_t, std::int16_t,
                  std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
                  std::uint64_t, std::complex<float>, std::complex<double>>(model));
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "bfloat16", model["bfloat16"].view<maploc::Float16>());
    EXPECT(maploc::load(fixture("quantized.pt"))["per_channel"].view<std::int8_t>().size() == 20);
}

void values() {
    auto model = maploc::load(fixture("training.pt"), "cpu");
    EXPECT(model.get("epoch").to_int() == 12 && model.get("run").text() == "baseline");
    EXPECT(!model.get("run").to_int() && !model.get("epoch").text() && !model.get("run").array());
    EXPECT(!model.get("no")["such"][3] && model.get().key(0).text() == "epoch");
    maploc::Value group = model.get()["optimizer.param_groups"][0];
    EXPECT(group["lr"].to_float() == 0.001 && group["amsgrad"].to_bool() == false);
    std::vector<double> betas;
    for (maploc::Value beta : group["betas"]) betas.push_back(beta.to_float().value());
    EXPECT(betas == std::vector<double>{0.9, 0.999});
    EXPECT(model.get("history").array().value().view<const double>()(3) == 3);
    auto index = maploc::open(fixture("dtypes.safetensors"));
    EXPECT(index.format() == "safetensors" && index.metadata()["format"].text() == "pt");
    EXPECT(index.load().metadata().size() == 1 && index.get().type() == MAPLOC_VALUE_DICT);
}

void policies() {
    auto index = maploc::open(fixture("linear.pt"));
    auto whole = index.load();
    std::vector<double> bias(10);
    auto part = index.load({}, maploc::Policy()
                                   .strip_prefix("fc.")
                                   .slice("weight", 1)
                                   .rank(1, 2)
                                   .cast("weight", MAPLOC_FLOAT64)
                                   .place("absent", "cuda:0", MAPLOC_OPTIONAL)
                                   .bind("bias", bias.data(), bias.size()));
    EXPECT(part["weight"].view<double>().at(9, 1) == whole["fc.weight"].view<float>()(9, 33));
    EXPECT(std::equal(bias.begin(), bias.end(), whole["fc.bias"].view<float>().begin()));

    part = index.load({}, maploc::Policy().only("fc.weight").range("", 0, 2, 3).contiguous());
    EXPECT(part.size() == 1 && part[0].shape().to_vector() == Shape{3, 64});

    maploc::Options options = two_gpus();
    options.policy =
        maploc::Policy().map_location("cuda:1").max_memory("cuda:1", 1).fallback("cpu");
    maploc::Plan plan = index.plan({}, options);
    EXPECT(plan.devices() == std::vector{maploc::cpu()} && plan.bytes("cpu") >= 2600);
    EXPECT(index.plan({}, maploc::Policy().read_json(R"({"": "cpu"})"))[0].device().is_cpu());
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "", maploc::Policy().rank(2, 2));
    EXPECT_ERROR(MAPLOC_ERROR_IO, "absent.json", maploc::Policy().read_file("absent.json"));
}

void layouts() {
    namespace layout = maploc::layout;
    auto index = maploc::open(fixture("linear.pt"));
    auto whole = index.load();
    auto weight = whole["fc.weight"].view<float>();
    auto made =
        index.load({}, maploc::Policy()
                           .root("fc")
                           .layout(layout::split("weight", {"w.0", "w.1"}))
                           .layout(layout::stack("w.{#}", "w"))
                           .layout(layout::rearrange("w", "s o (a b) -> b a (s o)", {{"a", 4}}))
                           .layout(layout::shard("w", 2, 5))
                           .layout(layout::split("bias", {"x", "y"}, 0, {3, 7}))
                           .layout(layout::join({"y", "x"}, "turned"))
                           .layout(layout::rename("tur{rest}", "{rest}"))
                           .layout(layout::alias("ned", "again"))
                           .layout(layout::alias("absent", "none"), MAPLOC_OPTIONAL)
                           .exclude("ned")
                           .rank(1, 2));
    EXPECT(made.size() == 2 && made["w"].shape().to_vector() == Shape{16, 4, 5});
    EXPECT(made["w"].view<float>().at(3, 2, 4) == weight(9, 35));
    EXPECT(made["again"].view<float>().at(7) == whole["fc.bias"].view<float>()(0));
    EXPECT(made["w"].sources() == std::vector<std::string_view>{"fc.weight"});
    EXPECT(index[0].sources().empty());

    auto unscaled = layout::dequantize("fc.weight", "fc.bias", MAPLOC_BFLOAT16, {1, 64});
    EXPECT_ERROR(MAPLOC_ERROR_UNSUPPORTED, "dequantize",
                 index.plan({}, maploc::Policy().layout(unscaled)));
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "size", layout::split("a", {"b", "c"}, 0, {1}));
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "", maploc::Policy().layout(layout::rename("{a", "b")));

    std::vector<float> memory(16);
    auto bound = [&](const Shape &shape) {
        return index.load({}, maploc::Policy().bind_shaped("fc.bias", memory.data(), 16, shape));
    };
    EXPECT(bound({10})["fc.bias"]->data == memory.data() && bound({-1}).size() == 2);
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "16", bound({16}));
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "fc.bias", bound({}));
}

void configs() {
    auto index = maploc::open(fixture("linear.pt"));
    maploc::Config config(index, "linear.pt.expected.json");
    EXPECT(config["tensors.0.name"].text() == "fc.weight" && !config.get()["absent"]);
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "config.json", maploc::Config(index));
}

void after_the_load() {
    auto model = maploc::load(fixture("linear.pt"));
    const float input[] = {1, 2};
    model.check_input("cpu");
    model.check_pointer(input, "fc");
    maploc::Buffer copy = model.copy_input(input, sizeof input);
    EXPECT(copy->nbytes == sizeof input && static_cast<const float *>(copy->data)[1] == 2);
    model.move_to("meta", "fc.bias");
    EXPECT(model.device("fc.bias") == maploc::meta());
    EXPECT_ERROR(MAPLOC_ERROR_SPREAD, "meta", model.device());
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "cuda:1", model.check_input("cuda:1", "fc.weight"));
    EXPECT_THROWN(maploc::Error, maploc::open(fixture("linear.pt"))[0].to_dlpack());
}

void storages() {
    auto index = maploc::open(fixture("linear.pt"));
    maploc::Value saved = index.get("fc.bias");
    EXPECT(!saved.is_storage() && index.storage_of(*index.tensor_of(saved)).nbytes == 40);
    maploc::Buffer kept;
    float last = 0;
    {
        auto model = index.load({}, maploc::Policy().rename("fc.", "").only("bias"));
        maploc::Tensor bias = *model.tensor_of(saved);
        EXPECT(bias.name() == "bias" && !model.tensor_of(model.get("fc.weight")));
        kept = model.keep_storage(bias);
        EXPECT(model.storage_of(bias).data == kept->data);
        EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "not one of", model.storage_of(index[0]));
        last = bias.view<float>()[9];
    }
    EXPECT(static_cast<const float *>(kept->data)[9] == last);
    EXPECT_THROWN(maploc::Error, index[0].to_dlpack_versioned());
}

bool has(const maploc::Report &report, maploc_finding_kind kind) {
    return std::any_of(report.begin(), report.end(),
                       [&](const maploc_finding &finding) { return finding.kind == kind; });
}

void reports() {
    maploc::Plan plan = maploc::open(fixture("linear.pt")).plan();
    EXPECT(plan.compare({{"fc.weight", MAPLOC_FLOAT32, {10, -1}}, {"fc.bias"}}).ok());
    maploc::Report report = plan.compare({{"fc.weight", MAPLOC_FLOAT32, {}}, {"other"}});
    EXPECT(!report.ok() && report.size() == 3 && has(report, MAPLOC_FINDING_SHAPE));

    auto traced = maploc::open(fixture("traced-hardcoded-cuda.pt"));
    EXPECT(has(traced.find_devices(), MAPLOC_FINDING_CODE_DEVICE));
    EXPECT(!traced.check("cpu", "cpu").ok());
    auto path = std::filesystem::temp_directory_path() / ("maploc-cpp-" + std::to_string(getpid()));
    traced.remap(path, {{"cuda:0", "cpu"}});
    auto mended = maploc::open(path);
    std::filesystem::remove(path);
    EXPECT(mended.check({}, "cpu").ok());
}

/* Files in memory, in one folder. */
struct Shelf : maploc::Store {
    std::map<std::string, std::string> files;
    std::atomic<bool> broken = false;

    void open(const std::string &path, maploc_store_file &file, maploc::StoreCall call) override {
        auto found = files.find(path);
        if (found == files.end()) throw std::system_error(ENOENT, std::generic_category());
        call.warn("dusty");
        file.handle = &found->second;
        file.nbytes = found->second.size();
    }
    void read(const maploc_store_file &file, void *buffer, std::size_t nbytes, std::uint64_t offset,
              maploc::StoreCall call) override {
        call.wait(std::chrono::milliseconds(0));
        if (broken) throw maploc::Error(MAPLOC_ERROR_CORRUPT, "the shelf fell");
        static_cast<std::string *>(file.handle)->copy(static_cast<char *>(buffer), nbytes, offset);
    }
    void list(const std::string &, maploc::StoreCall call) override {
        for (const auto &file : files) call.add_name(file.first);
    }
};

void stores() {
    auto shelf = std::make_shared<Shelf>();
    shelf->files["model.index.json"] = R"({"weight_map": {"fc.weight": "one"}})";
    EXPECT_ERROR(MAPLOC_ERROR_IO, "missing: one", maploc::open_store(shelf, ""));
    shelf->files["one"] = contents(fixture("linear.pt"));
    {
        maploc::Index index = maploc::open_store(shelf, "");
        EXPECT(index.load()["fc.weight"].digest() == expected_digest("linear.pt", "fc.weight"));
        EXPECT(maploc::store_warnings(index).size() == 1);
        shelf->broken = true;
        EXPECT_ERROR(MAPLOC_ERROR_CORRUPT, "the shelf fell", index.load());
        EXPECT(shelf.use_count() == 2);
    }
    EXPECT(shelf.use_count() == 1);
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "NULL", maploc::open_store(nullptr, ""));
}

void sources() {
    std::string bytes = contents(fixture("linear.pt"));
    std::uint32_t expected = expected_digest("linear.pt", "fc.weight");
    EXPECT(maploc::Index::from_memory(bytes.data(), bytes.size()).load()[0].digest() == expected);
    int descriptor = open(fixture("linear.pt").c_str(), O_RDONLY);
    auto by_descriptor = maploc::Index::from_fd(descriptor);
    close(descriptor);
    EXPECT(by_descriptor.load()[0].digest() == expected);

    std::atomic<bool> broken = false;
    auto read = [&](void *buffer, std::size_t nbytes, std::uint64_t offset) {
        if (broken) throw Mine();
        return bytes.copy(static_cast<char *>(buffer), nbytes, offset);
    };
    maploc::Plan plan = maploc::Index::from_reader("store", bytes.size(), read).plan();
    broken = true;
    EXPECT_THROWN(Mine, plan.carry_out());
    EXPECT_THROWN(Mine, maploc::Index::from_reader("store", bytes.size(), read));
    broken = false;
    EXPECT(plan.carry_out()[0].digest() == expected);
}

void progress() {
    std::uint64_t last = 0;
    maploc::Options options;
    options.progress = [&](std::uint64_t done, std::uint64_t) { last = done; };
    maploc::Plan plan = maploc::open(fixture("linear.pt")).plan({}, options);
    options.progress = [](auto, auto) { return false; };
    plan.carry_out();
    EXPECT(last == 2600);
    EXPECT_ERROR(MAPLOC_ERROR_CANCELLED, "", maploc::load(fixture("linear.pt"), {}, options));
    options.progress = static_cast<void (*)(std::uint64_t, std::uint64_t)>(nullptr);
    EXPECT(maploc::load(fixture("linear.pt"), {}, options).size() == 2);
}

void workspaces() {
    maploc::Options options;
    options.threads = 2;
    std::optional<maploc::Workspace> workspace(options);
    options.workspace = workspace->raw();
    maploc::Checkpoint model = maploc::load(fixture("linear.pt"), {}, options);
    workspace.reset();
    EXPECT(model.size() == 2);
    options.size = 1;
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "size", maploc::Workspace{options});
}

void allocator_lasts_until_the_last_release() {
    auto out = std::make_shared<int>(0);
    std::optional<maploc::Checkpoint> model;
    {
        maploc::Options options;
        options.allocate = [out](maploc::Device, std::size_t nbytes, std::size_t alignment) {
            ++*out;
            return std::aligned_alloc(alignment, (nbytes + alignment - 1) / alignment * alignment);
        };
        options.release = [out](maploc::Device, void *data, std::size_t) {
            --*out;
            std::free(data);
        };
        model = maploc::load(fixture("linear.pt"), {}, options);
    }
    EXPECT(*out > 0 && out.use_count() > 1);
    model.reset();
    EXPECT(*out == 0 && out.use_count() == 1);
}

void writing() {
    const auto path = std::filesystem::temp_directory_path() /
                      ("maploc-cpp-" + std::to_string(getpid()) + ".safetensors");
    const std::uint32_t digest = expected_digest("linear.pt", "fc.weight");
    maploc::Output output(path);
    output.metadata = {{"step", "7"}};
    EXPECT(maploc::convert(maploc::open(fixture("linear.pt")), output).size() == 0);
    EXPECT(maploc::load(path)["fc.weight"].digest() == digest);
    EXPECT(maploc::open(path).metadata()["step"].type() == MAPLOC_VALUE_STRING);

    output.format = MAPLOC_OUTPUT_TORCH;
    output.metadata.clear();
    maploc::save(maploc::load(fixture("linear.pt"), "cpu"), output, "cuda:3");
    EXPECT(std::string(maploc::open(path)["fc.weight"]->saved) == "cuda:3");

    const float numbers[] = {1, 2, 3, 4};
    maploc::save({{"odd", numbers, MAPLOC_FLOAT32, {2}, maploc::cpu(), {2}}}, path);
    EXPECT(maploc::load(path)["odd"].digest() == digest_of(std::vector<float>{1, 3}));
    EXPECT_ERROR(
        MAPLOC_ERROR_ARGUMENT, "stride",
        maploc::save({{"odd", numbers, MAPLOC_FLOAT32, {2}, maploc::cpu(), {2, 1}}}, path));
    std::filesystem::remove(path);
}

void exceptions_from_callbacks() {
    std::string path = fixture("linear.pt");
    int calls = 0;
    auto refuse = [&](maploc::Storage) -> maploc::Device {
        calls++;
        throw Mine();
    };
    EXPECT_THROWN(Mine, maploc::load(path, refuse));
    EXPECT(calls == 1);
    EXPECT_ERROR(MAPLOC_ERROR_ARGUMENT, "gpu", maploc::load(path, [](auto) { return "gpu"; }));

    maploc::Options in_progress, in_allocate;
    in_progress.progress = [](auto, auto) { throw Mine(); };
    in_allocate.allocate = [](auto, auto, auto) -> void * { throw Mine(); };
    EXPECT_THROWN(Mine, maploc::load(path, {}, in_progress));
    EXPECT_THROWN(Mine, maploc::load(path, {}, in_allocate));

    auto catches_its_own = [&](maploc::Storage) {
        EXPECT_THROWN(Mine, maploc::load(path, refuse));
        return maploc::cpu();
    };
    EXPECT(maploc::load(path, catches_its_own).size() == 2);
}

void cursors() {
    const char *path = FIXTURES "/made/views.pt";
    const maploc::Plan plan = maploc::open(path).plan("meta");
    const maploc::Checkpoint model = maploc::load(path);
    std::string values;
    for (maploc::Cursor cursor(plan, {plan["base"]}, 64); cursor.next();)
        for (const maploc_part &part : cursor)
            values.append(static_cast<const char *>(part.data), part.nbytes);
    EXPECT(values == std::string(static_cast<const char *>(model["base"]->data), 192));
    EXPECT(maploc::Cursor(plan).next() &&
           !maploc::Cursor(plan, std::vector<maploc::Tensor>()).next());
    const maploc::Proof proof(plan);
    EXPECT(proof.damage.ok() && proof.verified.tensors > 0 && proof.unverified.records == 0);

    maploc::Options stopping;
    stopping.progress = [](auto, auto) { throw Mine(); };
    const maploc::Plan stopped = maploc::open(path).plan("meta", stopping);
    EXPECT_THROWN(Mine, maploc::Cursor(stopped).next());
}

void started_loads() {
    using namespace std::chrono_literals;
    const std::uint32_t weight = expected_digest("linear.pt", "fc.weight");
    std::promise<void> gate;
    maploc::Options held;
    held.progress = [opened = gate.get_future().share()](auto, auto) { opened.wait_for(20s); };
    maploc::Checkpoint model = maploc::start(fixture("linear.pt"), "cpu", held);
    held = {};
    EXPECT(model.size() == 2 && !model.wait_at_most("fc", 1ms) && !model.wait_at_most("", -1s));
    EXPECT_ERROR(MAPLOC_ERROR_MISMATCH, "waited for", model["fc.weight"].view<float>());
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "head", model.wait("head"));
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "fc", model.wait_tensor("fc"));
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "fc", model.wait_tensor({"fc.bias\0", 8}));
    gate.set_value();
    EXPECT(digest_of(model.wait_tensor("fc.weight").view<float>()) == weight);
    model.wait("fc");
    EXPECT(model.component("fc").size() == 2 && model.component("*s").at(0).name() == "fc.bias");
    EXPECT(model["fc.bias"].digest() == expected_digest("linear.pt", "fc.bias"));
    model.finish();
    model.cancel();
    EXPECT(model.wait_at_most("", std::chrono::hours(1 << 20)));
    EXPECT(maploc::load(fixture("linear.pt")).wait_tensor("fc.weight").digest() == weight);
}

void exceptions_from_a_started_load() {
    bool throwing = true;
    maploc::Options options;
    options.progress = [&](auto, auto) { return throwing ? throw Mine() : false; };
    const maploc::Plan plan = maploc::open(fixture("linear.pt")).plan({}, options);
    maploc::Checkpoint model = plan.start();
    EXPECT_THROWN(Mine, model.wait());
    EXPECT_THROWN(Mine, model.wait_tensor("fc.bias"));
    EXPECT_THROWN(Mine, model.finish());
    EXPECT_THROWN(Mine, model.move_to("meta"));
    EXPECT_THROWN(Mine, maploc::save(model, "/nonexistent/model.pt"));
    EXPECT_ERROR(MAPLOC_ERROR_NOT_FOUND, "head", model.wait("head"));

    /* An exception that nobody has asked for goes with its checkpoint. */
    model = plan.start();
    EXPECT(maploc_finish(model.raw(), nullptr) == MAPLOC_ERROR_CANCELLED);
    throwing = false;
    model = maploc::load(fixture("linear.pt"));
    EXPECT_ERROR(MAPLOC_ERROR_CANCELLED, "", plan.start().finish());

    std::string bytes = contents(fixture("linear.pt"));
    auto read = [&](void *buffer, std::size_t nbytes, std::uint64_t offset) {
        return throwing ? throw Mine() : bytes.copy(static_cast<char *>(buffer), nbytes, offset);
    };
    const maploc::Index index = maploc::Index::from_reader("store", bytes.size(), read);
    throwing = true;
    model = index.start();
    EXPECT_THROWN(Mine, model.wait("fc"));
    EXPECT_THROWN(Mine, model.finish());
}

/* The checkpoint alone has the callback, and ends or is assigned to while that runs. */
void callbacks_outlast_a_started_load() {
    for (bool assigning : {false, true}) {
        std::promise<void> entered;
        std::weak_ptr<int> watched;
        bool was_alive = false;
        std::optional<maploc::Checkpoint> model;
        {
            maploc::Options options;
            auto token = std::make_shared<int>();
            watched = token;
            options.progress = [&, token](auto, auto) {
                entered.set_value();
                std::this_thread::sleep_for(std::chrono::milliseconds(20));
                was_alive = !watched.expired();
                return false;
            };
            model = maploc::start(fixture("linear.pt"), {}, options);
        }
        entered.get_future().wait();
        if (assigning)
            *model = maploc::load(fixture("linear.pt"));
        else
            model.reset();
        EXPECT(was_alive && watched.expired());
    }
}

} // namespace

int main() {
    int failures = 0;
    for (auto test : {devices,
                      plain_maps,
                      dict_maps,
                      callback_maps,
                      views,
                      element_types,
                      values,
                      policies,
                      layouts,
                      configs,
                      after_the_load,
                      storages,
                      reports,
                      sources,
                      stores,
                      progress,
                      workspaces,
                      cursors,
                      writing,
                      allocator_lasts_until_the_last_release,
                      exceptions_from_callbacks,
                      started_loads,
                      exceptions_from_a_started_load,
                      callbacks_outlast_a_started_load}) {
        try {
            test();
        } catch (const std::exception &failure) {
            std::cerr << failure.what() << '\n';
            failures++;
        }
    }
    return failures != 0;
}
