#include "safelaunch/process/writer.hpp"

#include <gtest/gtest.h>

#include <future>

#include "safelaunch/util/file.hpp"
#include "safelaunch/util/random.hpp"

namespace safelaunch::process {
namespace {

/// A file system that hangs until it is told to go on.
class GatedSink : public Sink {
 public:
  GatedSink(std::string& written, std::shared_future<void> gate)
      : written_(written), gate_(std::move(gate)) {}
  std::error_code write(std::string_view bytes) override {
    gate_.wait();
    written_ += bytes;
    return {};
  }

 private:
  std::string& written_;
  std::shared_future<void> gate_;
};

std::string through_a_hang(std::optional<util::Seconds> give_way_after, bool& congested) {
  std::string written;
  std::promise<void> gate;
  Writer writer(std::make_unique<GatedSink>(written, gate.get_future()),
                {.capacity = 4, .give_way_after = give_way_after});
  for (int i = 0; i < 5; ++i) writer.write("1234");
  congested = writer.congested();
  gate.set_value();
  while (!writer.settled()) std::this_thread::yield();
  return written;
}

std::string capped(const std::string& bytes) {
  const auto path = std::filesystem::temp_directory_path() / ("capped-" + util::random_word(8));
  const auto sink = capped_file_sink(path, 2, 3);
  EXPECT_FALSE(sink->write(bytes));
  EXPECT_FALSE(sink->finish());
  auto text = util::read_file(path).value_or("unreadable");
  std::filesystem::remove(path);
  return text;
}

}  // namespace

TEST(Writer, ASlowSinkHoldsTheCallerBackAndLosesNothing) {
  bool congested = false;
  EXPECT_EQ(through_a_hang(std::nullopt, congested), "12341234123412341234");
  EXPECT_TRUE(congested);
}

TEST(Writer, AStalledCopyGetsAMarkedGap) {
  bool congested = true;
  const auto written = through_a_hang(util::Seconds(0), congested);
  EXPECT_TRUE(written.starts_with("1234"));
  EXPECT_NE(written.find(" bytes left out here"), std::string::npos);
  EXPECT_FALSE(congested);
}

TEST(CappedFile, KeepsTheStartAndTheEnd) {
  EXPECT_EQ(capped("abcdefgh"), "abcdefgh");
  EXPECT_EQ(capped("abcdefghi"),
            "ab\n[safelaunch: 3 bytes left out here; line 1 follows; --log-dir keeps everything]\nfghi");
}

}  // namespace safelaunch::process
