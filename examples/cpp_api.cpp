// The C++17 header: a lambda and braces as map_location, range-for, typed views and exceptions.
#include <maploc/maploc.hpp>

#include <iostream>
#include <numeric>

// Names and tags come from the file, which must not steer the terminal.
static std::string printable(std::string_view text) {
    std::string shown;
    for (char letter : text) shown += letter >= ' ' && letter <= '~' ? letter : '?';
    return shown;
}

int main(int argc, char **argv) try {
    if (argc != 2) {
        std::cerr << "usage: " << argv[0] << " CHECKPOINT\n";
        return 2;
    }

    const maploc::Device fast = maploc::cuda_device_count() > 0 ? maploc::cuda(0) : maploc::cpu();
    auto model = maploc::load(argv[1], [&](maploc::Storage storage) {
        return storage.nbytes() >= 4096 ? fast : maploc::cpu();
    });
    for (maploc::Tensor tensor : model)
        std::cout << printable(tensor.name()) << ": " << printable(tensor.saved()) << " -> "
                  << tensor.device() << '\n';

    // The assignment frees the first checkpoint.
    model = maploc::load(argv[1], {{"cuda:*", "cpu"}}, maploc::Policy().only("fc"));
    auto weight = model["fc.weight"].view<float>();
    std::cout << "first: " << weight(0, 0) << '\n';
    std::cout << "sum: " << std::accumulate(weight.begin(), weight.end(), 0.0) << '\n';

    // A view checks the dtype and the device.
    try {
        model["fc.weight"].view<double>();
    } catch (const maploc::Error &error) {
        std::cout << "as double: " << error.what() << '\n';
    }
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
