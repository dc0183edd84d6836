#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "safelaunch/cluster/admission.hpp"
#include "safelaunch/cluster/merge.hpp"
#include "safelaunch/report/outline.hpp"
#include "safelaunch/scheduler/nodes.hpp"
#include "safelaunch/supervisor/chair.hpp"
#include "safelaunch/supervisor/crew.hpp"
#include "safelaunch/supervisor/job.hpp"
#include "safelaunch/supervisor/parting.hpp"
#include "safelaunch/supervisor/peers.hpp"
#include "safelaunch/supervisor/store_loss.hpp"
#include "safelaunch/util/text.hpp"

namespace safelaunch::supervisor {
namespace {

using coordination::message_of;
using Fate = model::NodeEvidence::Fate;

/// Empty for a job that its token or its id tells from others.
cluster::Origin origin_of(const JobContext& job) {
  if (!job.site.token.empty() || job.site.run_id != plan::default_run_id) return {};
  const uid_t uid = ::geteuid();
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> buffer{};
  ::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  return {.user = found != nullptr ? util::printable(found->pw_name) : "",
          .uid = uid,
          .script = util::printable(cluster::script_name(job.options))};
}

/// This launcher as one member of the job. Where it leads, a Chair works beside it on the same board.
class CrewOfSeveral : public Crew, public Peers {
 public:
  CrewOfSeveral(JobContext& job, Judge& judge, PostMortem& post_mortem)
      : job_(job),
        judge_(judge),
        post_mortem_(post_mortem),
        cluster_(*job.options.cluster),
        rules_{cluster_, job.options.shutdown_timeout, scheduler::node_names(job.site.inherited)},
        name_(job.site.node_name) {
    job_.peers = this;
    connect();
    tick();
  }

  ~CrewOfSeveral() override { job_.peers = nullptr; }

  std::variant<Muster, Verdict> muster() override {
    member_.ready_for = round_;
    introduce();
    while (true) {
      wait_until([this] {
        return has_a_call() || has_a_verdict() || is_refused() || leaves_unseated() || has_nobody_to_tell();
      });
      if (!should_start_afresh()) break;
      start_afresh();
    }
    if (has_a_call() && !link_->loss && !round().verdict) return answer_the_call();
    if (has_a_verdict()) return take_verdict();
    if (job_.outside_signal) return leave(*job_.outside_signal);
    if (job_.site.unrunnable.empty()) return judge_apart(result_without_ranks());
    go_apart();
    return judge_.judge(unrunnable_result(), {});
  }

  Verdict settle(AttemptResult own) override {
    // The launcher was killed. To the others that is a lost node, and no stop from outside.
    if (job_.outside_signal == SIGKILL || job_.hurried) {
      link_->loss.emplace();
      go_apart();
      return judge_.judge(std::move(own), {.may_relaunch = false});
    }
    if (!link_->loss) testify(own);
    wait_until([this] { return round().verdict.has_value(); });
    worker_store_ = {};
    return round().verdict ? take_verdict() : judge_apart(std::move(own));
  }

  [[nodiscard]] Standing standing() const override { return standing_; }
  [[nodiscard]] double started_at() const override {
    return board().run ? board().run->started_at : created_at_;
  }

  std::vector<bundle::Member> gather(const Collector& collect, uint64_t whole_budget) override {
    const auto* roster = board().roster_before(round_ + 1);
    if (collect && stranded_ && roster != nullptr)
      return parting().gather_without_store(*roster, collect, whole_budget);
    return parting().gather(board().roster_before(round_), collect, whole_budget);
  }

  std::string await_leader() override { return parting().await_leader(); }
  void disband(const std::string& bundle) override { parting().disband(bundle); }

  void listen(Listener listener) override { listener_ = std::move(listener); }
  [[nodiscard]] const cluster::Round& round() const override { return board().round(round_); }
  [[nodiscard]] bool cut_off() const override { return link_->loss || round().verdict; }

  void tell_stop(const cluster::Stop& stop) override {
    if (job_.outside_signal == SIGKILL) return;
    // First, so that the leader never sees the stop without knowing who leaves.
    introduce();
    if (!round().stop) link_->send(message_of(round_, stop));
  }

  void tell_quiet(const cluster::Quiet& quiet) override { link_->send(message_of(round_, id(), quiet)); }

  void tell_timeout() override {
    link_->send(coordination::timeout_message(round_, fmt::format("{} {}", id(), ++timeouts_)));
  }

  void answer_look(int serial, model::Evidence evidence) override {
    link_->send(message_of(round_, id(),
                           cluster::Sighting{serial, testimony_of({.evidence = std::move(evidence),
                                                                   .started = listener_.started})}));
  }

 private:
  [[nodiscard]] const cluster::Board& board() const { return link_->board; }
  [[nodiscard]] cluster::Id id() const { return link_->id(); }
  [[nodiscard]] bool is_refused() const { return board().refusals.contains(id()); }
  [[nodiscard]] std::optional<plan::Placement> placement() const {
    return round().roster ? cluster::placement_of(*round().roster, id()) : std::nullopt;
  }

  [[nodiscard]] bool has_a_call() const {
    return board().run && (round().start || round().stop || job_.outside_signal) && placement();
  }

  /// Another job's verdicts are not this launcher's, so a stranger only waits to be turned away.
  [[nodiscard]] bool has_a_verdict() const {
    return round().verdict && !is_refused() && !cluster::is_stranger(board(), origin_);
  }

  /// If the job cannot do without this node, the leader's answer to its leaving comes at once.
  [[nodiscard]] bool leaves_unseated() const {
    return job_.outside_signal && (!was_seated_ || process::monotonic_now() > left_at_ + util::Seconds(2));
  }

  [[nodiscard]] bool has_nobody_to_tell() const {
    return !job_.site.unrunnable.empty() && !was_seated_ &&
           process::monotonic_now() > began_ + time_to_tell_of_usage_error;
  }

  Parting parting() {
    return {job_, *link_, standing_,
            [this](util::Seconds time, const std::function<bool()>& done) { wait_at_most(time, done); }};
  }

  void connect() {
    chair_.reset();
    link_.reset();
    link_.emplace(job_, [this] { on_change(); });
    round_ = 0;
    introduced_.reset();
    adopted_.clear();
  }

  void tick() {
    ticker_.start(util::Seconds(0.25), [this] {
      tick();
      on_change();
    });
  }

  /// Tells the leader what has changed about this launcher.
  void introduce() {
    if (!link_->admission) return;
    const auto& admission = *link_->admission;
    if (job_.outside_signal && !member_.leaving) left_at_ = process::monotonic_now();
    const bool needs_own_name = admission.address.empty() && cluster_.etcd;
    member_ = {.name = job_.site.node_name,
               .node_rank = cluster_.node_rank,
               .ranks = job_.site.nproc,
               .address = cluster_.fixed                    ? ""
                          : !cluster_.local_address.empty() ? cluster_.local_address
                          : needs_own_name                  ? job_.site.hostname
                          : admission.serves                ? ""
                                                            : admission.address,
               .serves = admission.serves,
               // A newcomer has no attempt to recover from.
               .ready_for = was_seated_ ? member_.ready_for : std::numeric_limits<int>::max(),
               .leaving = job_.outside_signal == SIGKILL ? std::nullopt : job_.outside_signal,
               .role = job_.options.role,
               .origin = origin_};
    const auto state = std::pair(member_.ready_for, member_.leaving);
    if (std::exchange(introduced_, state) != state) link_->send(message_of(id(), member_));
  }

  void on_change() {
    if (link_->admission && !link_->loss) {
      introduce();
      follow_the_ledger();
      serve_the_workers();
      if (link_->leads && !chair_) {
        chair_.emplace(
            job_, judge_, *link_, rules_,
            Chair::Helpers{[this](const cluster::Roster* roster) { settle_in(roster); },
                           [this] { return listener_.evidence ? listener_.evidence() : model::Evidence(); }});
      }
      if (chair_) chair_->advance();
    }
    if (listener_.on_news) listener_.on_news();
  }

  /// The run directory waits for the job to form, as only then are its name and this node's agreed.
  void settle_in(const cluster::Roster* roster) {
    for (size_t i = 0; roster != nullptr && i < roster->seats.size(); ++i) {
      if (roster->seats[i].id == id()) judge_.relauncher().set_node_name(name_ = roster->seats[i].name);
    }
    if (std::exchange(settled_in_, true)) return;
    const bool is_of_the_job = board().run && !is_refused();
    job_.run_directory.open(job_.options.run_dir, name_, is_of_the_job ? board().run->folder : "");
  }

  /// A launcher with no seat needs the ledger only where it leads.
  void follow_the_ledger() {
    const int open = board().open_round();
    const auto& roster = board().round(open).roster;
    const bool has_seat = roster && cluster::placement_of(*roster, id());
    const bool leads_the_job = link_->leads && !cluster::is_stranger(board(), origin_);
    if (!board().run || (!roster && open == 0) || !(was_seated_ || has_seat || leads_the_job)) return;
    if (has_seat && !std::exchange(was_seated_, true)) {
      member_.ready_for = open;
      introduce();
    }
    const auto step = fmt::format("{} {}", open, roster.has_value());
    if (std::exchange(adopted_, step) == step) return;
    settle_in(roster ? &*roster : nullptr);
    objection_ = judge_.relauncher().adopt(roster ? roster->ledger : board().round(open - 1).verdict->ledger);
  }

  void serve_the_workers() {
    const auto& roster = round().roster;
    if (!roster || roster->seats.front().id != id() || std::exchange(served_round_, round_) == round_) return;
    worker_store_ = open_worker_store(job_);
    link_->send(message_of(round_, worker_store_.start));
  }

  /// Also ends with the store, and at a second Ctrl-C or a SIGKILL.
  void wait_until(const std::function<bool()>& done) {
    bool abandoned = false;
    const auto outer = job_.signals.listen([&](int signal) {
      if (!job_.signals.stops_job(signal)) return;
      abandoned = signal == SIGKILL || (signal == SIGINT && job_.outside_signal);
      if (!job_.outside_signal || signal == SIGKILL) job_.outside_signal = signal;
      if (placement() && !round().verdict) tell_stop({cluster::Stop::Reason::signal, signal});
      introduce();
    });
    on_change();
    job_.loop.run_until([&] { return done() || link_->loss || abandoned; });
    job_.signals.listen(outer);
    if (abandoned) link_->loss.emplace();
  }

  void wait_at_most(util::Seconds time, const std::function<bool()>& done) {
    const auto deadline = process::monotonic_now() + time;
    wait_until([&] { return done() || process::monotonic_now() > deadline; });
  }

  /// This launcher has come upon the end of an earlier run of the same id, or its first node has left again.
  [[nodiscard]] bool should_start_afresh() const {
    if (was_seated_ || job_.outside_signal || !job_.site.unrunnable.empty() ||
        process::monotonic_now() > began_ + cluster_.patience.join)
      return false;
    const auto& verdict = round().verdict;
    if (!verdict) return link_->loss && link_->admission && !round().roster;
    if (verdict->again) return false;
    const auto is_lost = [](const auto& node) { return node.fate != Fate::reported; };
    const bool nobody_was_left = verdict->attempt && !verdict->attempt->evidence.nodes.empty() &&
                                 std::ranges::all_of(verdict->attempt->evidence.nodes, is_lost);
    const bool came_too_late = round().roster && round().verdict_at < link_->joined_at + util::Seconds(0.5);
    return nobody_was_left || came_too_late || (round().roster && cluster_.fixed);
  }

  void start_afresh() {
    link_->store().retire();
    // A first node that is just ending waits for those who have joined it.
    link_->send(coordination::farewell_message(id(), {}));
    wait_at_most(util::Seconds(0.5), [] { return false; });
    std::ignore = judge_.relauncher().adopt(blank_ledger_);
    connect();
  }

  std::variant<Muster, Verdict> answer_the_call() {
    if (!job_.site.unrunnable.empty()) {
      tell_stop({});
      return settle(unrunnable_result());
    }
    Muster muster{.placement = *placement(),
                  .store = worker_store_.server.get(),
                  .start = round().start.value_or(cluster::Start{})};
    if (!objection_.empty()) {
      muster.start.failure = {model::Cause::usage_error,
                              "the leader's decision cannot be followed: " + objection_,
                              "Give every node the same script, arguments and --policy."};
    }
    if (round().start && !muster.start.failure && !job_.outside_signal) return muster;

    auto result = result_without_ranks();
    result.evidence.stop_signal = job_.outside_signal;
    if (!objection_.empty() || muster.placement.node == 0)
      result.evidence.launch_failure = muster.start.failure;
    tell_stop(job_.outside_signal ? cluster::Stop{cluster::Stop::Reason::signal, *job_.outside_signal}
                                  : cluster::Stop{});
    return settle(std::move(result));
  }

  [[nodiscard]] AttemptResult result_without_ranks() const {
    return {.evidence = {.workload = judge_.relauncher().workload()},
            .failed = true,
            .started = round().start_at};
  }

  [[nodiscard]] AttemptResult unrunnable_result() const {
    auto result = result_without_ranks();
    result.evidence.launch_failure = {model::Cause::usage_error, job_.site.unrunnable, ""};
    result.unrunnable = true;
    return result;
  }

  cluster::Testimony testimony_of(const AttemptResult& own) {
    const auto started = own.started;
    cluster::Testimony testimony{.evidence = post_mortem_.without_secrets(own.evidence),
                                 .failed = own.failed,
                                 .survivors = own.survivors,
                                 .unrunnable = own.unrunnable,
                                 .heard_start = round().start_at - started};
    testimony.relaunch_notes = std::exchange(testimony.evidence.relaunch_notes, {});
    testimony.saved_files = std::exchange(testimony.evidence.saved_files, {});
    if (round().stop) testimony.heard_stop = round().stop_at - started;
    cluster::prepare_to_send(testimony.evidence);
    return testimony;
  }

  void testify(const AttemptResult& own) {
    auto testimony = testimony_of(own);
    try_to(job_, "read the script's arguments",
           [&] { judge_.relauncher().note_own_probes(testimony.relaunch_notes); });
    try {
      link_->send(message_of(round_, id(), testimony));
    } catch (const std::length_error&) {
      testimony.evidence = report::outline_of(testimony.evidence);
      testimony.relaunch_notes.clear();
      link_->send(message_of(round_, id(), testimony));
    }
  }

  Verdict take_verdict() {
    Verdict verdict = *round().verdict;
    if (!verdict.again) settle_in(nullptr);
    follow_the_ledger();
    standing_ = link_->leads ? Standing::leader : Standing::follower;
    if (auto whole = chair_ ? chair_->take_evidence(round_) : std::nullopt; whole && verdict.leader == id())
      verdict.attempt->evidence = std::move(*whole);
    const auto seat = placement();
    ++round_;
    if (!seat || !verdict.attempt || seat->node >= std::ssize(verdict.attempt->evidence.nodes))
      return verdict;

    const auto fate = verdict.attempt->evidence.nodes[seat->node].fate;
    if (fate == Fate::reported || (!verdict.again && fate != Fate::stopped)) return verdict;
    if (verdict.again) go_apart();
    verdict.again = false;
    if (job_.outside_signal) {
      verdict.stop_signal = job_.outside_signal;
      verdict.failed = false;
    }
    verdict.exit_status = job_.outside_signal ? 128 + *job_.outside_signal : 1;
    return verdict;
  }

  void go_apart() {
    standing_ = Standing::apart;
    settle_in(nullptr);
    job_.run_directory.leave_top_to_others();
  }

  Verdict leave(int signal) {
    go_apart();
    if (was_seated_) return Judge::interrupt_between_attempts(signal);
    AttemptResult nothing;
    nothing.evidence.stop_signal = signal;
    return judge_.judge(std::move(nothing), {});
  }

  Verdict judge_apart(AttemptResult own) {
    auto own_case = make_own_case(*link_, rules_, round_, std::move(own), job_.outside_signal);
    own_case.circumstances.never_formed = !was_seated_;
    if (!own_case.first_of_the_rest) go_apart();
    if (own_case.first_of_the_rest || own_case.stands_in_for_first) standing_ = Standing::leader;
    stranded_ = link_->has_vanished() && was_seated_;
    auto verdict = judge_.judge(std::move(own_case.result), own_case.circumstances);
    if (!own_case.caveat.empty()) verdict.attempt->diagnosis->advice.push_back(own_case.caveat);
    return verdict;
  }

  JobContext& job_;
  Judge& judge_;
  PostMortem& post_mortem_;
  const plan::Cluster& cluster_;
  const cluster::Rules rules_;
  const cluster::Origin origin_ = origin_of(job_);
  const util::Seconds began_ = process::monotonic_now();
  const std::string blank_ledger_ = judge_.relauncher().ledger();
  const double created_at_ = seconds_since_1970();

  std::string name_;
  cluster::Member member_;
  std::optional<std::pair<int, std::optional<int>>> introduced_;
  util::Seconds left_at_{};
  int round_ = 0;
  int served_round_ = -1;
  int timeouts_ = 0;
  bool was_seated_ = false;
  bool settled_in_ = false;
  /// The store vanished before the last verdict.
  bool stranded_ = false;
  /// The round and the step of it whose ledger we have, and why we could not take it over.
  std::string adopted_;
  std::string objection_;
  Standing standing_ = Standing::follower;

  WorkerStore worker_store_;
  Listener listener_;
  std::optional<StoreLink> link_;
  std::optional<Chair> chair_;
  process::Timer ticker_{job_.loop};
};

}  // namespace

std::unique_ptr<Crew> make_crew_of_several(JobContext& job, Judge& judge, PostMortem& post_mortem) {
  return std::make_unique<CrewOfSeveral>(job, judge, post_mortem);
}

}  // namespace safelaunch::supervisor
