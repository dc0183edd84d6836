#include "safelaunch/util/random.hpp"

#include <fmt/format.h>

#include <random>

namespace safelaunch::util {
namespace {

std::string random_from(std::string_view alphabet, size_t length) {
  std::random_device device("/dev/urandom");
  std::uniform_int_distribution<size_t> pick(0, alphabet.size() - 1);
  std::string word;
  while (word.size() < length) word += alphabet[pick(device)];
  return word;
}

}  // namespace

std::string random_word(size_t length) { return random_from("abcdefghijklmnopqrstuvwxyz0123456789", length); }

std::string random_uuid() {
  const auto hex = [](size_t length) { return random_from("0123456789abcdef", length); };
  return fmt::format("{}-{}-4{}-{}{}-{}", hex(8), hex(4), hex(3), random_from("89ab", 1), hex(3), hex(12));
}

}  // namespace safelaunch::util
