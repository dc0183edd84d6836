#pragma once

#include "safelaunch/bundle/codec.hpp"
#include "safelaunch/cluster/board.hpp"

#define SAFELAUNCH_FIELD(name) visit(#name, value.name)

namespace safelaunch::model {

void each_field(AttemptRecord& value, auto&& visit) {
  SAFELAUNCH_FIELD(evidence);
  SAFELAUNCH_FIELD(diagnosis);
  SAFELAUNCH_FIELD(changes);
  SAFELAUNCH_FIELD(number);
  SAFELAUNCH_FIELD(warnings);
}

}  // namespace safelaunch::model

namespace safelaunch::cluster {

inline bundle::Names names_like(Stop::Reason /*unused*/) {
  return {"failure", "signal", "hang", "lost-node", "new-node"};
}
inline bundle::Names names_like(Quiet::Level /*unused*/) { return {"moving", "warn", "stop"}; }

void each_field(Run& value, auto&& visit) {
  SAFELAUNCH_FIELD(folder);
  SAFELAUNCH_FIELD(started_at);
  SAFELAUNCH_FIELD(server);
}

void each_field(Origin& value, auto&& visit) {
  SAFELAUNCH_FIELD(user);
  SAFELAUNCH_FIELD(uid);
  SAFELAUNCH_FIELD(script);
}

void each_field(Refusal& value, auto&& visit) {
  SAFELAUNCH_FIELD(reason);
  SAFELAUNCH_FIELD(advice);
}

void each_field(Member& value, auto&& visit) {
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(node_rank);
  SAFELAUNCH_FIELD(ranks);
  SAFELAUNCH_FIELD(address);
  SAFELAUNCH_FIELD(serves);
  SAFELAUNCH_FIELD(ready_for);
  SAFELAUNCH_FIELD(leaving);
  SAFELAUNCH_FIELD(role);
  SAFELAUNCH_FIELD(origin);
}

void each_field(Seat& value, auto&& visit) {
  SAFELAUNCH_FIELD(id);
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(ranks);
  SAFELAUNCH_FIELD(role);
  SAFELAUNCH_FIELD(origin);
}

void each_field(Roster& value, auto&& visit) {
  SAFELAUNCH_FIELD(seats);
  SAFELAUNCH_FIELD(master_address);
  SAFELAUNCH_FIELD(ledger);
}

void each_field(Start& value, auto&& visit) {
  SAFELAUNCH_FIELD(port);
  SAFELAUNCH_FIELD(failure);
}

void each_field(Stop& value, auto&& visit) {
  SAFELAUNCH_FIELD(reason);
  SAFELAUNCH_FIELD(signal);
}

void each_field(Testimony& value, auto&& visit) {
  SAFELAUNCH_FIELD(evidence);
  SAFELAUNCH_FIELD(relaunch_notes);
  SAFELAUNCH_FIELD(failed);
  SAFELAUNCH_FIELD(survivors);
  SAFELAUNCH_FIELD(unrunnable);
  SAFELAUNCH_FIELD(heard_start);
  SAFELAUNCH_FIELD(heard_stop);
  SAFELAUNCH_FIELD(saved_files);
}

void each_field(Quiet& value, auto&& visit) {
  SAFELAUNCH_FIELD(level);
  SAFELAUNCH_FIELD(level_if_awaited);
  SAFELAUNCH_FIELD(waiting);
  SAFELAUNCH_FIELD(may_stop);
  SAFELAUNCH_FIELD(stuck_at);
}

void each_field(Look& value, auto&& visit) {
  SAFELAUNCH_FIELD(serial);
  SAFELAUNCH_FIELD(dig);
}

void each_field(Sighting& value, auto&& visit) {
  SAFELAUNCH_FIELD(serial);
  SAFELAUNCH_FIELD(testimony);
}

void each_field(Notice& value, auto&& visit) {
  SAFELAUNCH_FIELD(serial);
  SAFELAUNCH_FIELD(diagnosis);
}

void each_field(Verdict& value, auto&& visit) {
  SAFELAUNCH_FIELD(attempt);
  SAFELAUNCH_FIELD(failed);
  SAFELAUNCH_FIELD(unrunnable);
  SAFELAUNCH_FIELD(stop_signal);
  SAFELAUNCH_FIELD(again);
  SAFELAUNCH_FIELD(exit_status);
  SAFELAUNCH_FIELD(ledger);
  SAFELAUNCH_FIELD(leader);
}

}  // namespace safelaunch::cluster

#undef SAFELAUNCH_FIELD
