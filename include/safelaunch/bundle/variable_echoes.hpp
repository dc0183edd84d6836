#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace re2 {
class RE2;
}

namespace safelaunch::bundle {

/// Finds a variable's value right behind its name, as `env` and `print(os.environ)` show it. There even a
/// plain word is known to be that variable's.
class VariableEchoes {
 public:
  /// It ignores a name that no shell could set, and all that come after the first few thousand.
  void add(const std::string& name, const std::vector<std::string>& spellings);
  /// Adds views into `text`.
  void find(std::string_view text, std::vector<std::string_view>& found);

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> spellings_;
  std::shared_ptr<re2::RE2> any_name_;
};

}  // namespace safelaunch::bundle
