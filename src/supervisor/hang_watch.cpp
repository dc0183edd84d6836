#include "safelaunch/supervisor/hang_watch.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "safelaunch/diagnosis/diagnose.hpp"
#include "safelaunch/report/verdict.hpp"
#include "safelaunch/supervisor/locator.hpp"
#include "safelaunch/supervisor/peers.hpp"
#include "safelaunch/supervisor/probe_link.hpp"
#include "safelaunch/supervisor/status_server.hpp"
#include "safelaunch/util/terminal.hpp"
#include "safelaunch/util/text.hpp"
#include "safelaunch/watchdog/waits.hpp"

namespace safelaunch::supervisor {
namespace {

using util::Seconds;

std::optional<Seconds> shortest_limit(const plan::Options& options) {
  if (options.hang_warning.count() <= 0) return options.hang_timeout;
  return std::min(options.hang_warning, options.hang_timeout.value_or(options.hang_warning));
}

/// Eight samples to the shortest limit, and no more than are needed.
Seconds sampling_period(const plan::Options& options) {
  Seconds period{5};
  if (const auto limit = shortest_limit(options)) period = std::min(period, *limit / 8);
  // A stop is due within seconds of its time, however long that is.
  if (options.hang_timeout) period = std::min(period, Seconds(2));
  return std::max(period, Seconds(0.25));
}

/// Whether these bytes read like NCCL's watchdog at a timeout. A job can print anything, so that is only a
/// reason to note where the ranks are.
bool mentions_timeout(std::string_view bytes) {
  const auto has = [&](std::string_view words) {
    return ::memmem(bytes.data(), bytes.size(), words.data(), words.size()) != nullptr;
  };
  // The backend that torch calls nccl2 starts its lines with [TC].
  return has("Watchdog caught collective operation timeout") ||
         (has("[TC][rank=") && (has("Operation timed out after ") || has("due to timeout - ")));
}

class HangWatch : public Witness {
 public:
  explicit HangWatch(AttemptContext& attempt)
      : attempt_(attempt),
        options_(attempt.job.options),
        peers_(attempt.job.peers),
        period_(sampling_period(options_)),
        meter_(attempt, period_),
        locator_(attempt),
        ticker_(attempt.job.loop) {
    if (attempt_.probe != nullptr)
      attempt_.probe->on_news([this](const auto& peer, const auto& news) { hear(peer, news); });
  }

  void on_started() override {
    tick_later();
    try {
      status_.emplace(attempt_, meter_);
    } catch (const std::system_error&) {
      // `status` then says that it cannot reach the job, which is no reason to stop watching it.
      status_.reset();
    }
  }

  void on_output(size_t process, model::Stream stream, std::string_view bytes) override {
    meter_.on_output(process, stream, bytes);
    if (stream == model::Stream::err && !looking_ && mentions_timeout(bytes)) hear_of_timeout();
  }

  void on_ended(size_t /*process*/) override {
    meter_.on_milestone();
    if (attempt_.state.stage != attempt::Stage::settling || !timeout_seen_) return;
    locator_.note_positions();
    locator_.demand_dumps();
  }

  void on_peer_news() override {
    const auto& round = peers_->round();
    if (round.stop && timeout_seen_ && running() && !stall_) {
      locator_.note_positions();
      locator_.demand_dumps();
    }
    if (round.stop || !running()) return;
    if (std::exchange(heard_timeout_, round.timeout) != round.timeout) note_timeout();
    if (std::exchange(heard_notice_, round.notice.serial) != round.notice.serial) show(round.notice);
    if (!looking_ && std::exchange(heard_look_, round.look.serial) != round.look.serial) answer(round.look);
  }

  void on_stopping() override {
    constexpr Seconds worth_telling{10};
    if (stall_) return;
    const bool signalled =
        attempt_.state.interrupted || (peers_ != nullptr && peers_->round().stop &&
                                       peers_->round().stop->reason == cluster::Stop::Reason::signal);
    if (signalled && (warned_ || meter_.quiet_for() >= worth_telling)) stall_ = current_stall();
    if (timeout_seen_ || stall_) locator_.note_positions();
  }

  void on_finished() override {
    if (timeout_seen_ && !stall_) locator_.note_positions();
    status_.reset();
  }

  void add_evidence(model::Evidence& evidence) override {
    evidence.stall = stall_;
    locator_.add_positions(evidence);
  }

 private:
  [[nodiscard]] bool running() const { return attempt_.state.stage == attempt::Stage::running; }

  /// Asks where the ranks are, with no sampling meanwhile, and goes on if the job still runs by then.
  void look(const std::function<void()>& next) {
    looking_ = true;
    locator_.ask([this, next] {
      looking_ = false;
      if (running()) next();
    });
  }

  void hear(const probe::Peer& peer, const probe::News& news) {
    using Kind = probe::News::Kind;
    if (news.kind == Kind::answer) {
      locator_.on_answer();
      if (status_) status_->on_answer();
    } else if (news.kind == Kind::milestone && peer.can_answer) {
      meter_.on_milestone();
    } else if (news.kind == Kind::timeout) {
      hear_of_timeout();
    }
  }

  void hear_of_timeout() {
    if (note_timeout() && peers_ != nullptr) peers_->tell_timeout();
  }

  /// Says whether it was news.
  bool note_timeout() {
    if (timeout_seen_ || stall_ || !running()) return false;
    timeout_seen_ = attempt_.elapsed();
    look([this] { locator_.note_positions(); });
    return true;
  }

  void tick_later() {
    ticker_.start(period_, [this] {
      if (!running()) return;
      tick_later();
      if (!looking_) tick();
    });
  }

  void tick() {
    const bool moved = sample();
    point_out_question();
    if (peers_ != nullptr &&
        (quiet().level_if_awaited > told_.level_if_awaited || (quiet().may_stop && !told_.may_stop))) {
      return look([this] {
        sample();
        tell_quiet();
      });
    }
    if (peers_ != nullptr) {
      tell_quiet();
    } else if (!moved && (stop_is_due() || warning_is_due())) {
      return look([this] { judge(); });
    }
    // The answers are read at the next tick.
    if (attempt_.probe != nullptr) attempt_.probe->server().ask_all(false);
  }

  bool sample() {
    const auto quiet_for = meter_.quiet_for();
    if (!meter_.sample()) return false;
    if (peers_ == nullptr) take_back_warning(quiet_for);
    // A launcher inside ours, or the script itself, has got over the timeout.
    if (timeout_seen_ && attempt_.elapsed() - *timeout_seen_ > Seconds(120)) {
      timeout_seen_.reset();
      locator_.forget();
    }
    return true;
  }

  /// It takes the place of a warning or a stop, so it comes when the first of those would have.
  void point_out_question() const {
    const auto since = meter_.unseen_question();
    const auto limit = shortest_limit(options_);
    if (since && limit && attempt_.elapsed() - *since >= *limit)
      attempt_.job.console.warn_once("question", "the job is waiting for you to type an answer");
  }

  void take_back_warning(Seconds quiet_for) {
    if (!std::exchange(warned_, false)) return;
    attempt_.job.console.say(
        fmt::format("the job is moving again, after {} without progress", util::format_duration(quiet_for)));
  }

  // In a job of several nodes, the leader judges from what each tells it.
  [[nodiscard]] cluster::Quiet quiet() const {
    using Level = cluster::Quiet::Level;
    const auto level_of = [&](Seconds quiet_for) {
      if (has_timed_out(quiet_for)) return Level::stop;
      return is_worth_a_warning(quiet_for) ? Level::warn : Level::moving;
    };
    const Level if_awaited = level_of(meter_.quiet_if_awaited());
    return {.level = level_of(meter_.quiet_for()),
            .level_if_awaited = if_awaited,
            .waiting = if_awaited != Level::moving && meter_.anyone_waits(),
            .may_stop = if_awaited == Level::stop && may_stop(),
            .stuck_at = meter_.standstill().counts_unchanged_for(3 * period_)};
  }

  void tell_quiet() {
    if (auto now = quiet(); now != told_) peers_->tell_quiet(told_ = std::move(now));
  }

  void answer(const cluster::Look& asked) {
    look([this, asked] {
      if (!asked.dig) return peers_->answer_look(asked.serial, evidence_of_stall());
      stall_ = current_stall();
      looking_ = true;
      locator_.note_positions();
      locator_.dig([this, asked] { peers_->answer_look(asked.serial, {}); });
    });
  }

  void show(const cluster::Notice& notice) {
    if (!notice.diagnosis) return take_back_warning(attempt_.elapsed() - warned_since_);
    warned_since_ = notice.diagnosis->time.value_or(attempt_.elapsed());
    warn(*notice.diagnosis);
  }

  [[nodiscard]] bool has_timed_out(Seconds quiet_for) const {
    return options_.hang_timeout && quiet_for >= *options_.hang_timeout;
  }
  [[nodiscard]] bool is_worth_a_warning(Seconds quiet_for) const {
    return has_timed_out(quiet_for) ||
           (options_.hang_warning.count() > 0 && quiet_for >= options_.hang_warning);
  }
  [[nodiscard]] bool may_stop() const { return !options_.hang_must_be_shown || meter_.shows_hang(); }
  [[nodiscard]] bool stop_is_due() const { return has_timed_out(meter_.quiet_for()) && may_stop(); }
  [[nodiscard]] bool warning_is_due() const { return !warned_ && is_worth_a_warning(meter_.quiet_for()); }
  [[nodiscard]] model::Stall current_stall() const {
    const auto length = std::max(meter_.quiet_for(), meter_.quiet_if_awaited());
    return {.since = attempt_.elapsed() - length, .length = length};
  }

  void judge() {
    if (sample()) return;
    if (stop_is_due()) return stop(current_stall());
    if (warning_is_due()) warn(diagnosis::diagnose(evidence_of_stall()).value());
  }

  model::Evidence evidence_of_stall() {
    locator_.note_positions();
    auto evidence = attempt_.evidence();
    evidence.stall = current_stall();
    if (!timeout_seen_) locator_.forget();
    return evidence;
  }

  [[nodiscard]] std::string what_follows_warning() const {
    if (!options_.hang_timeout) return "The job goes on. Ctrl-C stops it; --hang-timeout would have done so.";
    const auto limit = util::format_duration(*options_.hang_timeout);
    if (!options_.hang_must_be_shown)
      return fmt::format("The job goes on, and is stopped after {} without progress.", limit);
    return fmt::format(
        "The job goes on. After {} without progress it is stopped, but only if ranks wait for each other.",
        limit);
  }

  void warn(model::Diagnosis diagnosis) {
    warned_ = true;
    diagnosis.headline = "warning: " + diagnosis.headline;
    diagnosis.advice.push_back(what_follows_warning());
    attempt_.job.console.print(
        "\n" + report::render_verdict(diagnosis, {}, util::wants_colour(STDERR_FILENO)) + "\n");
  }

  void stop(const model::Stall& stall) {
    stall_ = stall;
    looking_ = true;
    locator_.note_positions();
    locator_.dig([this] {
      attempt_.abort();
      ticker_.start(Seconds(1), [this] { name_the_hang(); });
    });
  }

  /// Frameworks catch SIGTERM and act on it after the step, which never ends. The verdict waits for SIGKILL.
  void name_the_hang() {
    if (attempt_.state.stage != attempt::Stage::stopping) return;
    attempt_.job.console.say(
        diagnosis::diagnose(attempt_.evidence()).value().headline +
        "; SIGTERM has not ended the job, and --shutdown-timeout sets when SIGKILL follows");
  }

  AttemptContext& attempt_;
  const plan::Options& options_;
  Peers* peers_;
  Seconds period_;
  ProgressMeter meter_;
  Locator locator_;
  std::optional<StatusServer> status_;
  process::Timer ticker_;
  bool looking_ = false;
  bool warned_ = false;
  std::optional<Seconds> timeout_seen_;
  std::optional<model::Stall> stall_;

  cluster::Quiet told_;
  std::string heard_timeout_;
  int heard_look_ = 0;
  int heard_notice_ = 0;
  Seconds warned_since_{};
};

}  // namespace

std::unique_ptr<Witness> make_hang_witness(AttemptContext& attempt) {
  return std::make_unique<HangWatch>(attempt);
}

}  // namespace safelaunch::supervisor
