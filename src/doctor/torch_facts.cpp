#include <nlohmann/json.hpp>

#include "safelaunch/doctor/torch_checks.hpp"
#include "safelaunch/util/nesting.hpp"
#include "safelaunch/util/text.hpp"
#include "self_test_process.hpp"

namespace safelaunch::doctor {
namespace {

void merge_facts(const nlohmann::json& told, TorchFacts& facts) {
  const auto take = [&](const char* name, auto& member) {
    if (told.contains(name)) told[name].get_to(member);
  };
  take("python", facts.python);
  take("python_version", facts.python_version);
  take("installed", facts.installed);
  take("version", facts.version);
  take("cuda", facts.cuda);
  take("hip", facts.hip);
  take("imported", facts.imported);
  take("import_error", facts.import_error);
  take("architectures", facts.architectures);
  take("nccl_built", facts.nccl_built);
  take("nccl_loaded", facts.nccl_loaded);
  take("nccl_path", facts.nccl_path);
  take("cuda_warning", facts.cuda_warning);
  if (told.contains("has_nccl")) facts.has_nccl = told["has_nccl"].get<bool>();
  if (told.contains("cuda_available")) facts.cuda_available = told["cuda_available"].get<bool>();
}

std::vector<std::string> find_other_nccls(const model::Environment& environment, const std::string& loaded) {
  std::vector<std::filesystem::path> candidates;
  std::string preloaded = model::lookup(environment, "LD_PRELOAD").value_or("");
  std::ranges::replace(preloaded, ' ', ':');
  for (const std::string& library : util::split(preloaded, ':')) {
    if (library.find("libnccl.so") != std::string::npos) candidates.emplace_back(library);
  }
  for (const std::string& folder :
       util::split(model::lookup(environment, "LD_LIBRARY_PATH").value_or(""), ':')) {
    candidates.push_back(std::filesystem::path(folder) / "libnccl.so.2");
  }
  std::vector<std::string> others;
  for (const auto& candidate : candidates) {
    std::error_code error;
    const auto real = std::filesystem::canonical(candidate, error);
    if (error || std::filesystem::equivalent(real, loaded, error)) continue;
    if (std::ranges::count(others, real.string()) == 0) others.push_back(real);
  }
  return others;
}

}  // namespace

TorchFacts read_torch_facts(const Subject& subject, bool import_torch) {
  TorchFacts facts{.python = subject.python};
  if (subject.python.empty()) return facts;
  auto command = examine_torch_command(subject.python);
  command.emplace_back(import_torch ? "facts" : "glance");
  SelfTestProcess python(command, subject.environment);

  const auto deadline = util::deadline_in(subject.timeout);
  TestMessage message;
  while ((message = python.next(deadline)).word == "facts") {
    merge_facts(nlohmann::json::parse(util::checked_json(message.rest)), facts);
  }
  facts.timed_out = message.word == "silent";
  if (message.word != "end") facts.interruption = what_went_wrong(message, subject.timeout);
  if (facts.imported) facts.other_nccls = find_other_nccls(subject.environment, facts.nccl_path);
  return facts;
}

}  // namespace safelaunch::doctor
