#include "safelaunch/supervisor/attempt_setup.hpp"

#include <fmt/format.h>

namespace safelaunch::supervisor {
namespace {

std::unique_ptr<coordination::StoreServer> open_store(JobContext& job) {
  const auto& address = job.options.rendezvous.address;
  const auto warn = [&job](const std::string& query) {
    job.loop.post([&job, query] {
      job.console.warn_once("store",
                            fmt::format("this torch asks our store for something new ({}); run with "
                                        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 to have rank 0 serve it",
                                        query));
    });
  };
  return std::make_unique<coordination::StoreServer>(coordination::StoreServer::Settings{
      .port = job.options.rendezvous.port,
      .loopback_only =
          !job.options.cluster && (address == "localhost" || address == "::1" || address.starts_with("127.")),
      .serve = plan::launcher_serves_store(job.site),
      .on_unknown_query = warn});
}

model::LaunchFailure explain_store_failure(uint16_t port, std::error_code error) {
  if (error == std::errc::address_in_use && port != 0) {
    return {
        model::Cause::port_in_use, fmt::format("port {} is taken, so no rank was started", port),
        fmt::format(
            "Leave out --master-port, and a free port is picked. `ss -ltnp sport = :{}` shows who holds it.",
            port)};
  }
  return {model::Cause::rendezvous_failure,
          fmt::format("cannot listen on port {} ({})", port, error.message()),
          port != 0 ? "Leave out --master-port, and a free port is picked." : ""};
}

std::filesystem::path make_log_folder(JobContext& job, int attempt) {
  if (job.log_directory.empty()) return {};
  auto folder = job.log_directory / fmt::format("attempt_{}", attempt);
  const auto error = make_attempt_folder(folder, job.site.nproc);
  if (!error) return folder;
  job.console.warn_once(
      "files", fmt::format("cannot make {} ({}); the job goes on", folder.string(), error.message()));
  return {};
}

}  // namespace

WorkerStore open_worker_store(JobContext& job) {
  WorkerStore store;
  try {
    store.server = open_store(job);
    store.start.port = store.server->port();
  } catch (const std::system_error& error) {
    store.start.failure = explain_store_failure(job.options.rendezvous.port, error.code());
  }
  return store;
}

AttemptSetup set_up_attempt(JobContext& job, const model::Workload& workload, const Muster& muster) {
  AttemptSetup setup{.log_folder = make_log_folder(job, muster.attempt)};
  const auto captures = job.run_directory.prepare_attempt(muster.attempt, job.site.nproc);
  plan::AttemptSetting setting{.attempt = muster.attempt,
                               .restarts = muster.restarts,
                               .max_restarts = muster.max_restarts,
                               .store_port = muster.start.port,
                               .placement = muster.placement};
  if (job.options.log_dir != "/dev/null")
    setting.error_directory = setup.log_folder.empty() ? captures : setup.log_folder;
  setup.plan = plan::make_plan(job.options, workload, job.site, setting);
  return setup;
}

model::LaunchFailure explain_spawn_failure(const model::ProcessPlan& process, std::error_code error) {
  const auto& program = process.argv.front();
  const std::set<int> limits = {EMFILE, ENFILE, EAGAIN, ENOMEM};
  if (limits.contains(error.value())) {
    return {
        model::Cause::resource_limit,
        fmt::format("could not start process {} ({})", process.local_rank, error.message()),
        "Start fewer ranks, or raise the limits on open files and processes: `ulimit -Hn` and `ulimit -u`."};
  }
  std::string reason = error.message();
  if (error.value() == ENOEXEC) reason = "it has no #! line, or was built for another machine";
  if (error.value() == ENOENT) reason = "it, or the interpreter on its #! line, does not exist";
  return {model::Cause::usage_error, fmt::format("cannot run '{}': {}", program, reason)};
}

}  // namespace safelaunch::supervisor
