#include "option_table.hpp"

#include <limits>
#include <tuple>

#include "bundle_options.hpp"
#include "option_values.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::launcher {
namespace {

constexpr int unlimited = std::numeric_limits<int>::max();
constexpr unsigned ours = OptionSpec::main_help;
constexpr unsigned theirs = OptionSpec::torchrun | OptionSpec::pet;
constexpr unsigned for_ranks = theirs | OptionSpec::only_for_ranks;

auto store(std::string Given::* field) {
  return [field](Given& given, const Value& value) { given.*field = value.text; };
}

auto store(std::string plan::Options::* field) {
  return [field](Given& given, const Value& value) { given.options.*field = value.text; };
}

auto store(bool Given::* field) {
  return [field](Given& given, const Value& value) { given.*field = read_switch(value.text); };
}

/// An option that names a Python plug-in, of which only torchrun's default has a native twin.
auto plug_in(const std::string& flag, const std::string& built_in) {
  return [=](Given& given, const Value& value) {
    if (value.text == built_in) return;
    given.options.notices.push_back(flag + " " + value.text +
                                    " has no effect: a native launcher cannot load Python plug-ins");
  };
}

void set_nproc(Given& given, const Value& value) {
  given.options.nproc = read_nproc(value.text);
  given.nproc = value.source;
}

std::vector<OptionSpec> own_options() {
  return {
      {"nproc", "N|gpu|cpu|auto", ours, "ranks on this node (1 for a script)", set_nproc},
      {"wrap", "", ours, "start the command once; it starts its own ranks",
       [](Given& given, const Value& value) {
         given.wrap = read_switch(value.text) ? value.source : Source::none;
       }},
      {"run-dir", "DIR", ours, "holds the report and the output (a new one in ./safelaunch-runs)",
       store(&plan::Options::run_dir)},
      {"gpus", "LIST|free:N", ours, "the job's GPUs, out of those it is allowed (all)",
       store(&plan::Options::gpus)},
      {"spare-gpus", "LIST", ours, "GPUs that a policy may use in place of a faulty one",
       store(&plan::Options::spare_gpus)},
      {"preflight", "", ours, "run the doctor's quick checks first",
       [](Given& given, const Value& value) { given.options.preflight = read_switch(value.text); }},
      {"no-gpu-monitor", "", ours, "do not read the GPUs while the job runs",
       [](Given& given, const Value& value) { given.options.gpu_monitor = !read_switch(value.text); }},
      {"pin", "job|rank|none", ours, "a rank sees the job's GPUs, only its own, or what it inherits (job)",
       [](Given& given, const Value& value) {
         given.options.pin = static_cast<plan::Pin>(read_choice(value.text, {"job", "rank", "none"}));
       }},
      {"gpus-per-rank", "N", ours, "with --pin rank (1)",
       [](Given& given, const Value& value) {
         given.options.gpus_per_rank = read_integer(value.text, 1, 1024);
       }},
      {"max-restarts", "N", theirs | ours, "restart up to N times after a failure (0, or the policy's)",
       [](Given& given, const Value& value) {
         given.options.max_restarts = read_integer(value.text, 0, unlimited);
       }},
      {"policy", "NAME|FILE", ours, "relaunch by cause: auto, oom, nccl, cluster, debug, or a TOML file",
       store(&plan::Options::policy)},
      {"requeue", "", ours, "requeue the Slurm job after a bad node or preemption",
       [](Given& given, const Value& value) { given.options.requeue = read_switch(value.text); }},
      {"state-dir", "DIR", 0, "where a policy remembers the job across requeues",
       store(&plan::Options::state_dir)},
      {"stop-grace", "DURATION", 0, "the shutdown timeout after a scheduler's or another outside signal",
       [](Given& given, const Value& value) { given.options.stop_grace = read_duration(value.text); }},
      {"batch-arg", "FLAG", ours, "the script's own name for its batch size, as in --batch-arg=--bs",
       store(&plan::Options::batch_arg)},
      {"accum-arg", "FLAG", ours, "the same, for gradient accumulation", store(&plan::Options::accum_arg)},
      {"warm", "", ours, "relaunch from an interpreter that has already imported torch",
       [](Given& given, const Value& value) { given.options.warm = read_switch(value.text); }},
      {"preload", "MODULE,...", ours, "more modules for the warm interpreter; implies --warm",
       [](Given& given, const Value& value) {
         given.options.preload = read_modules(value.text);
         given.options.warm |= !given.options.preload.empty();
       }},
      {"shutdown-timeout", "DURATION", theirs | ours, "how long workers get to stop before SIGKILL (30s)",
       [](Given& given, const Value& value) { given.options.shutdown_timeout = read_duration(value.text); }},
      {"helper-timeout", "DURATION", ours, "how long to wait for an upload that outlasts the ranks (30m)",
       [](Given& given, const Value& value) { given.options.helper_timeout = read_duration(value.text); }},
      {"hang-timeout", "DURATION", ours, "stop a job that makes no progress for this long (never)",
       [](Given& given, const Value& value) {
         given.options.hang_timeout = read_positive_duration(value.text);
       }},
      {"hang-warning", "DURATION", ours, "warn of a job that makes no progress for this long (5m; 0 never)",
       [](Given& given, const Value& value) { given.options.hang_warning = read_duration(value.text); }},
      {"collective-timeout", "DURATION", ours, "every process group's timeout, whatever the script sets",
       [](Given& given, const Value& value) {
         given.options.collective_timeout = read_positive_duration(value.text);
       }},
      {"redact", "PATTERN", ours | OptionSpec::repeats,
       "also keep what this matches out of reports and bundles",
       [](Given& given, const Value& value) {
         given.options.redact.push_back(read_secret_pattern(value.text));
       }},
      {"anonymize", "", ours, "replace users, home paths, hosts and addresses there too",
       [](Given& given, const Value& value) { given.options.anonymize = read_switch(value.text); }},
      {"bundle-size", "SIZE", ours, "the most that bundle.tar.gz may take (20MB)",
       [](Given& given, const Value& value) { given.options.bundle_bytes = read_bundle_size(value.text); }},
      {"no-probe", "", ours, "load nothing into Python workers",
       [](Given& given, const Value& value) { given.options.probe = !read_switch(value.text); }},
      {"dry-run", "", ours, "print each rank's command and environment, start nothing",
       [](Given& given, const Value& value) { given.options.dry_run = read_switch(value.text); }},
  };
}

std::vector<OptionSpec> torchrun_worker_options() {
  return {
      {"nproc-per-node", "N", theirs, "the same as --nproc", set_nproc},
      {"module", "", theirs, "run the script as `python -m` would", store(&Given::module), 'm'},
      {"no-python", "", theirs, "run the script as a program", store(&Given::no_python)},
      {"run-path", "", theirs, "run the script through runpy, under torch's @record",
       store(&Given::run_path)},
      {"start-method", "METHOD", theirs, "spawn, fork or forkserver; workers always start as under spawn",
       [](Given& given, const Value& value) {
         read_choice(value.text, {"spawn", "fork", "forkserver"});
         given.start_method = value.text;
       }},
      {"role", "NAME", theirs, "ROLE_NAME, and the name in the tee prefix", store(&plan::Options::role)},
      {"virtual-local-rank", "", theirs, "the same as --pin rank",
       [](Given& given, const Value& value) {
         if (read_switch(value.text)) given.options.pin = plan::Pin::rank;
       }},
      {"numa-binding", "MODE", OptionSpec::torchrun, "node, socket, exclusive or core-complex",
       [](Given& given, const Value& value) {
         given.options.numa_binding = static_cast<plan::NumaMode>(
             read_choice(value.text, {"node", "socket", "exclusive", "core-complex"}));
       }},
      {"monitor-interval", "DURATION", theirs, "how long after a failure the other ranks are stopped (0.1)",
       [](Given& given, const Value& value) { given.options.monitor_interval = read_duration(value.text); }},
      {"signals-to-handle", "LIST", theirs, "more signals that stop the job, such as SIGTERM,SIGXCPU",
       store(&plan::Options::signals_to_handle)},
  };
}

std::vector<OptionSpec> torchrun_log_options() {
  const auto filters = [](model::Stream stream) {
    return [stream](Given& given, const Value& value) {
      given.options.duplicate_filters.at(index_of(stream)) = read_filters(value.text);
    };
  };
  return {
      {"log-dir", "DIR", theirs, "where redirected and teed streams are kept, whole",
       store(&plan::Options::log_dir)},
      {"redirects", "STREAMS", theirs, "to files only: 1 stdout, 2 stderr, 3 both, or by rank as in 0:1,1:3",
       [](Given& given, const Value& value) { given.options.redirects = read_streams(value.text); }, 'r'},
      {"tee", "STREAMS", theirs, "to files, and with a prefix to the console",
       [](Given& given, const Value& value) { given.options.tee = read_streams(value.text); }, 't'},
      {"log-line-prefix-template", "TEXT", theirs,
       "with ${role_name}, ${local_rank}, ${rank} and ${hostname}", store(&plan::Options::prefix_template)},
      {"local-ranks-filter", "LIST", for_ranks, "the ranks that the console shows",
       [](Given& given, const Value& value) { given.options.ranks_shown = read_ranks(value.text); }},
      {"duplicate-stdout-filters", "LIST", theirs,
       "copy teed lines that hold one of these to filtered_stdout.log", filters(model::Stream::out)},
      {"duplicate-stderr-filters", "LIST", theirs, "the same, to filtered_stderr.log",
       filters(model::Stream::err)},
      {"logs-specs", "NAME", OptionSpec::torchrun, "a Python plug-in: has no effect",
       plug_in("--logs-specs", "default")},
      {"event-log-handler", "NAME", theirs, "a Python plug-in: has no effect",
       plug_in("--event-log-handler", "null")},
  };
}

std::vector<OptionSpec> torchrun_rendezvous_options() {
  return {
      {"nnodes", "N|MIN:MAX", theirs, "the number of nodes; with c10d or etcd, a range",
       [](Given& given, const Value& value) {
         std::tie(given.least_nodes, given.most_nodes) = read_node_range(value.text);
         given.nnodes = value.source;
       }},
      {"node-rank", "N", for_ranks, "this node's place among the nodes, from 0",
       [](Given& given, const Value& value) { given.node_rank = read_integer(value.text, 0, unlimited); }},
      {"standalone", "", for_ranks, "a free port and a random run id, which is the default",
       store(&Given::standalone)},
      {"master-addr", "HOST", for_ranks, "the first node, where the launchers meet",
       store(&Given::master_addr)},
      {"master-port", "PORT", for_ranks, "their port (29500); on one node, MASTER_PORT",
       [](Given& given, const Value& value) {
         given.master_port = static_cast<uint16_t>(read_integer(value.text, 0, 65535));
       }},
      {"local-addr", "HOST", for_ranks, "this node's address, for MASTER_ADDR if it has rank 0",
       store(&Given::local_addr)},
      {"rdzv-backend", "NAME", for_ranks, "static, c10d, etcd or etcd-v2",
       [](Given& given, const Value& value) {
         read_choice(value.text, {"static", "c10d", "etcd", "etcd-v2"});
         given.backend = value.text;
       }},
      {"rdzv-endpoint", "HOST[:PORT]", for_ranks, "where the launchers meet; for etcd, a comma list",
       [](Given& given, const Value& value) {
         given.endpoint = util::trim(value.text);
         for (const auto& endpoint : util::split(given.endpoint, ',')) read_endpoint(endpoint);
       }},
      {"rdzv-id", "ID", for_ranks, "tells this job from others, and is TORCHELASTIC_RUN_ID",
       store(&Given::rdzv_id)},
      {"rdzv-conf", "KEY=VALUE,...", for_ranks, "how long to wait for other nodes, and etcd's TLS files",
       [](Given& given, const Value& value) { given.rdzv_conf = read_rdzv_conf(value.text); }},
      {"exit-barrier-timeout", "DURATION", for_ranks, "has no effect: each node waits for the job's verdict",
       [](Given& /*given*/, const Value& value) { read_duration(value.text); }},
  };
}

}  // namespace

const std::vector<OptionSpec>& option_table() {
  static const std::vector<OptionSpec> table = [] {
    auto all = own_options();
    for (const auto& part :
         {torchrun_worker_options(), torchrun_log_options(), torchrun_rendezvous_options()}) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }();
  return table;
}

}  // namespace safelaunch::launcher
