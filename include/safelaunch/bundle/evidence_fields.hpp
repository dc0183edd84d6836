#pragma once

#include "safelaunch/model/change.hpp"
#include "safelaunch/model/evidence.hpp"

// The fields of evidence.json, once for both directions. A member that a diagnosis reads must be listed here.
namespace safelaunch::bundle {

#define SAFELAUNCH_FIELD(name) visit(#name, value.name)

void each_field(model::Quote& value, auto&& visit) {
  SAFELAUNCH_FIELD(source);
  SAFELAUNCH_FIELD(line);
  SAFELAUNCH_FIELD(text);
}

void each_field(model::Exit& value, auto&& visit) {
  SAFELAUNCH_FIELD(code);
  SAFELAUNCH_FIELD(signal);
  SAFELAUNCH_FIELD(core_dumped);
}

void each_field(model::Frame& value, auto&& visit) {
  SAFELAUNCH_FIELD(file);
  SAFELAUNCH_FIELD(line);
  SAFELAUNCH_FIELD(function);
}

void each_field(model::RaisedException& value, auto&& visit) {
  SAFELAUNCH_FIELD(type);
  SAFELAUNCH_FIELD(message);
  SAFELAUNCH_FIELD(stack);
  SAFELAUNCH_FIELD(chain);
  SAFELAUNCH_FIELD(seen);
  SAFELAUNCH_FIELD(fatal);
  SAFELAUNCH_FIELD(time);
}

void each_field(model::Crash& value, auto&& visit) {
  SAFELAUNCH_FIELD(signal);
  SAFELAUNCH_FIELD(stack);
  SAFELAUNCH_FIELD(library);
  SAFELAUNCH_FIELD(time);
}

void each_field(model::Batch& value, auto&& visit) {
  SAFELAUNCH_FIELD(indices);
  SAFELAUNCH_FIELD(samples);
  SAFELAUNCH_FIELD(shapes);
  SAFELAUNCH_FIELD(is_loading);
  SAFELAUNCH_FIELD(is_from_other_dataset);
  SAFELAUNCH_FIELD(ahead);
  SAFELAUNCH_FIELD(usual_shapes);
  SAFELAUNCH_FIELD(compared_with);
  SAFELAUNCH_FIELD(is_largest);
}

void each_field(model::Training& value, auto&& visit) {
  SAFELAUNCH_FIELD(has_clock);
  SAFELAUNCH_FIELD(steps_taken);
  SAFELAUNCH_FIELD(first_step);
  SAFELAUNCH_FIELD(finished_steps);
  SAFELAUNCH_FIELD(total_steps);
  SAFELAUNCH_FIELD(last_step_ended);
  SAFELAUNCH_FIELD(last_step_length);
  SAFELAUNCH_FIELD(samples_per_step);
  SAFELAUNCH_FIELD(batch);
}

void each_field(model::Checkpoint& value, auto&& visit) {
  SAFELAUNCH_FIELD(path);
  SAFELAUNCH_FIELD(step);
}

void each_field(model::SavedFile& value, auto&& visit) {
  SAFELAUNCH_FIELD(path);
  SAFELAUNCH_FIELD(node);
  SAFELAUNCH_FIELD(attempt);
  SAFELAUNCH_FIELD(rank);
  SAFELAUNCH_FIELD(pid);
  SAFELAUNCH_FIELD(at);
  SAFELAUNCH_FIELD(step);
  SAFELAUNCH_FIELD(step_is_known);
  SAFELAUNCH_FIELD(weights);
  SAFELAUNCH_FIELD(optimizer);
  SAFELAUNCH_FIELD(framework);
  SAFELAUNCH_FIELD(scratch);
  SAFELAUNCH_FIELD(resumed);
  SAFELAUNCH_FIELD(unfinished);
  SAFELAUNCH_FIELD(replaced);
  SAFELAUNCH_FIELD(shared);
  SAFELAUNCH_FIELD(seal);
  SAFELAUNCH_FIELD(content);
  SAFELAUNCH_FIELD(damage);
  SAFELAUNCH_FIELD(out_of_sight);
  SAFELAUNCH_FIELD(part_of);
}

void each_field(model::ProbeRecord& value, auto&& visit) {
  SAFELAUNCH_FIELD(versions);
  SAFELAUNCH_FIELD(interpreter);
  SAFELAUNCH_FIELD(argv);
  SAFELAUNCH_FIELD(backend);
  SAFELAUNCH_FIELD(entered_rendezvous);
  SAFELAUNCH_FIELD(joined_group);
  SAFELAUNCH_FIELD(left_group);
  SAFELAUNCH_FIELD(exiting);
  SAFELAUNCH_FIELD(exceptions);
  SAFELAUNCH_FIELD(crash);
  SAFELAUNCH_FIELD(training);
  SAFELAUNCH_FIELD(adapters_off);
  SAFELAUNCH_FIELD(watches_files);
}

void each_field(model::GroupCount& value, auto&& visit) {
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(members);
  SAFELAUNCH_FIELD(entered);
}

void each_field(model::PendingOperation& value, auto&& visit) {
  SAFELAUNCH_FIELD(group);
  SAFELAUNCH_FIELD(operation);
  SAFELAUNCH_FIELD(sequence);
  SAFELAUNCH_FIELD(point_to_point);
  SAFELAUNCH_FIELD(shape);
}

void each_field(model::Position& value, auto&& visit) {
  SAFELAUNCH_FIELD(answered);
  SAFELAUNCH_FIELD(timed_out);
  SAFELAUNCH_FIELD(handling_exception);
  SAFELAUNCH_FIELD(uses_nccl);
  SAFELAUNCH_FIELD(stack);
  SAFELAUNCH_FIELD(groups);
  SAFELAUNCH_FIELD(pending);
  SAFELAUNCH_FIELD(device_pending);
  SAFELAUNCH_FIELD(call_group);
  SAFELAUNCH_FIELD(call_peer);
  SAFELAUNCH_FIELD(state);
  SAFELAUNCH_FIELD(kernel_wait);
  SAFELAUNCH_FIELD(stopped_child);
  SAFELAUNCH_FIELD(other_stacks);
  SAFELAUNCH_FIELD(native_frames);
}

void each_field(model::Stall& value, auto&& visit) {
  SAFELAUNCH_FIELD(since);
  SAFELAUNCH_FIELD(length);
  SAFELAUNCH_FIELD(timeout_report);
}

void each_field(model::MemorySample& value, auto&& visit) {
  SAFELAUNCH_FIELD(time);
  SAFELAUNCH_FIELD(resident_bytes);
}

void each_field(model::RankEvidence& value, auto&& visit) {
  SAFELAUNCH_FIELD(rank);
  SAFELAUNCH_FIELD(local_rank);
  SAFELAUNCH_FIELD(host);
  SAFELAUNCH_FIELD(pid);
  SAFELAUNCH_FIELD(gpu);
  SAFELAUNCH_FIELD(exit);
  SAFELAUNCH_FIELD(ended);
  SAFELAUNCH_FIELD(stopped_by_us);
  SAFELAUNCH_FIELD(killed_by_us);
  SAFELAUNCH_FIELD(peak_memory_bytes);
  SAFELAUNCH_FIELD(memory);
  SAFELAUNCH_FIELD(last_lines);
  SAFELAUNCH_FIELD(recorded_error);
  SAFELAUNCH_FIELD(probe);
  SAFELAUNCH_FIELD(position);
  SAFELAUNCH_FIELD(status_was_hidden);
  SAFELAUNCH_FIELD(written_bytes);
}

void each_field(model::Speaker& value, auto&& visit) {
  SAFELAUNCH_FIELD(rank);
  SAFELAUNCH_FIELD(local_rank);
  SAFELAUNCH_FIELD(task);
  SAFELAUNCH_FIELD(pid);
  SAFELAUNCH_FIELD(host);
}

void each_field(model::Finding& value, auto&& visit) {
  SAFELAUNCH_FIELD(signature);
  SAFELAUNCH_FIELD(role);
  SAFELAUNCH_FIELD(cause);
  SAFELAUNCH_FIELD(severity);
  SAFELAUNCH_FIELD(speaker);
  SAFELAUNCH_FIELD(quote);
  SAFELAUNCH_FIELD(position);
  SAFELAUNCH_FIELD(steps);
  SAFELAUNCH_FIELD(chain);
  SAFELAUNCH_FIELD(count);
  SAFELAUNCH_FIELD(time);
  SAFELAUNCH_FIELD(values);
  SAFELAUNCH_FIELD(phase);
  SAFELAUNCH_FIELD(confidence);
  SAFELAUNCH_FIELD(hints);
  SAFELAUNCH_FIELD(job_wide);
  SAFELAUNCH_FIELD(supporting);
  SAFELAUNCH_FIELD(headline);
  SAFELAUNCH_FIELD(advice);
}

void each_field(model::LogDigest& value, auto&& visit) {
  SAFELAUNCH_FIELD(source);
  SAFELAUNCH_FIELD(findings);
  SAFELAUNCH_FIELD(positions);
  SAFELAUNCH_FIELD(steps);
}

void each_field(model::MemoryReading& value, auto&& visit) {
  SAFELAUNCH_FIELD(total_bytes);
  SAFELAUNCH_FIELD(available_bytes);
}

void each_field(model::CgroupReading& value, auto&& visit) {
  SAFELAUNCH_FIELD(version);
  SAFELAUNCH_FIELD(memory_limit_bytes);
  SAFELAUNCH_FIELD(memory_used_bytes);
  SAFELAUNCH_FIELD(memory_peak_bytes);
  SAFELAUNCH_FIELD(oom_kills);
  SAFELAUNCH_FIELD(task_limit);
  SAFELAUNCH_FIELD(tasks);
}

void each_field(model::SpaceReading& value, auto&& visit) {
  SAFELAUNCH_FIELD(path);
  SAFELAUNCH_FIELD(total_bytes);
  SAFELAUNCH_FIELD(free_bytes);
  SAFELAUNCH_FIELD(out_of_inodes);
}

void each_field(model::LimitReading& value, auto&& visit) {
  SAFELAUNCH_FIELD(open_files);
  SAFELAUNCH_FIELD(open_files_hard);
  SAFELAUNCH_FIELD(processes);
  SAFELAUNCH_FIELD(locked_bytes);
  SAFELAUNCH_FIELD(address_space_bytes);
  SAFELAUNCH_FIELD(file_size_bytes);
}

void each_field(model::HostEvidence& value, auto&& visit) {
  SAFELAUNCH_FIELD(memory);
  SAFELAUNCH_FIELD(cgroup);
  SAFELAUNCH_FIELD(shared_memory);
  SAFELAUNCH_FIELD(disks);
  SAFELAUNCH_FIELD(limits);
  SAFELAUNCH_FIELD(oom_kills);
  SAFELAUNCH_FIELD(kernel_lines);
}

void each_field(model::GpuMemory& value, auto&& visit) {
  SAFELAUNCH_FIELD(total);
  SAFELAUNCH_FIELD(used);
}

void each_field(model::GpuProcess& value, auto&& visit) {
  SAFELAUNCH_FIELD(pid);
  SAFELAUNCH_FIELD(bytes);
  SAFELAUNCH_FIELD(owner);
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(user);
  SAFELAUNCH_FIELD(ancestors);
}

void each_field(model::MigInstance& value, auto&& visit) {
  SAFELAUNCH_FIELD(uuid);
  SAFELAUNCH_FIELD(legacy_id);
  SAFELAUNCH_FIELD(memory);
}

void each_field(model::Gpu& value, auto&& visit) {
  SAFELAUNCH_FIELD(index);
  SAFELAUNCH_FIELD(state);
  SAFELAUNCH_FIELD(uuid);
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(pci_address);
  SAFELAUNCH_FIELD(architecture);
  SAFELAUNCH_FIELD(compute_prohibited);
  SAFELAUNCH_FIELD(mig);
  SAFELAUNCH_FIELD(instances);
  SAFELAUNCH_FIELD(memory);
  SAFELAUNCH_FIELD(utilization_percent);
  SAFELAUNCH_FIELD(processes);
  SAFELAUNCH_FIELD(uncorrected_ecc_errors);
  SAFELAUNCH_FIELD(remapped_rows);
  SAFELAUNCH_FIELD(remap_pending);
  SAFELAUNCH_FIELD(remap_failed);
  SAFELAUNCH_FIELD(throttled_by);
}

void each_field(model::GpuInventory& value, auto&& visit) {
  SAFELAUNCH_FIELD(driver);
  SAFELAUNCH_FIELD(problem);
  SAFELAUNCH_FIELD(driver_version);
  SAFELAUNCH_FIELD(cuda_version);
  SAFELAUNCH_FIELD(gpus);
  SAFELAUNCH_FIELD(fastest_first);
}

void each_field(model::VisibleGpu& value, auto&& visit) {
  SAFELAUNCH_FIELD(id);
  SAFELAUNCH_FIELD(physical);
  SAFELAUNCH_FIELD(mig_uuid);
}

void each_field(model::XidEvent& value, auto&& visit) {
  SAFELAUNCH_FIELD(gpu);
  SAFELAUNCH_FIELD(code);
  SAFELAUNCH_FIELD(time);
}

void each_field(model::GpuSample& value, auto&& visit) {
  SAFELAUNCH_FIELD(time);
  SAFELAUNCH_FIELD(gpu);
  SAFELAUNCH_FIELD(utilization_percent);
  SAFELAUNCH_FIELD(used_bytes);
}

void each_field(model::GpuEvidence& value, auto&& visit) {
  SAFELAUNCH_FIELD(visible);
  SAFELAUNCH_FIELD(spares);
  SAFELAUNCH_FIELD(seen_per_rank);
  SAFELAUNCH_FIELD(wrapped);
  SAFELAUNCH_FIELD(first);
  SAFELAUNCH_FIELD(running);
  SAFELAUNCH_FIELD(latest);
  SAFELAUNCH_FIELD(latest_is_after_job);
  SAFELAUNCH_FIELD(xids);
  SAFELAUNCH_FIELD(samples);
}

void each_field(model::Check& value, auto&& visit) {
  SAFELAUNCH_FIELD(id);
  SAFELAUNCH_FIELD(status);
  SAFELAUNCH_FIELD(detail);
  SAFELAUNCH_FIELD(advice);
}

void each_field(model::LaunchFailure& value, auto&& visit) {
  SAFELAUNCH_FIELD(cause);
  SAFELAUNCH_FIELD(message);
  SAFELAUNCH_FIELD(advice);
}

void each_field(model::Workload& value, auto&& visit) {
  SAFELAUNCH_FIELD(command);
  SAFELAUNCH_FIELD(environment);
}

void each_field(model::NodeEvidence& value, auto&& visit) {
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(first_rank);
  SAFELAUNCH_FIELD(ranks);
  SAFELAUNCH_FIELD(fate);
  SAFELAUNCH_FIELD(lost);
  SAFELAUNCH_FIELD(host);
  SAFELAUNCH_FIELD(gpus);
  SAFELAUNCH_FIELD(checks);
}

void each_field(model::Evidence& value, auto&& visit) {
  SAFELAUNCH_FIELD(workload);
  SAFELAUNCH_FIELD(environment);
  SAFELAUNCH_FIELD(wrapped);
  SAFELAUNCH_FIELD(nested_launcher);
  SAFELAUNCH_FIELD(world_size);
  SAFELAUNCH_FIELD(ranks);
  SAFELAUNCH_FIELD(logs);
  SAFELAUNCH_FIELD(host);
  SAFELAUNCH_FIELD(gpus);
  SAFELAUNCH_FIELD(checks);
  SAFELAUNCH_FIELD(stop_signal);
  SAFELAUNCH_FIELD(launch_failure);
  SAFELAUNCH_FIELD(stall);
  SAFELAUNCH_FIELD(nodes);
  SAFELAUNCH_FIELD(checkpoint);
}

void each_field(model::Diagnosis& value, auto&& visit) {
  SAFELAUNCH_FIELD(cause);
  SAFELAUNCH_FIELD(rank);
  SAFELAUNCH_FIELD(host);
  SAFELAUNCH_FIELD(gpu);
  SAFELAUNCH_FIELD(time);
  SAFELAUNCH_FIELD(phase);
  SAFELAUNCH_FIELD(confidence);
  SAFELAUNCH_FIELD(headline);
  SAFELAUNCH_FIELD(summary);
  SAFELAUNCH_FIELD(evidence);
  SAFELAUNCH_FIELD(details);
  SAFELAUNCH_FIELD(advice);
  SAFELAUNCH_FIELD(culprits);
  SAFELAUNCH_FIELD(victims);
  SAFELAUNCH_FIELD(hints);
  SAFELAUNCH_FIELD(step);
  SAFELAUNCH_FIELD(total_steps);
  SAFELAUNCH_FIELD(batch);
  SAFELAUNCH_FIELD(checkpoint);
}

void each_field(model::Warning& value, auto&& visit) {
  SAFELAUNCH_FIELD(kind);
  SAFELAUNCH_FIELD(rank);
  SAFELAUNCH_FIELD(step);
  SAFELAUNCH_FIELD(summary);
}

void each_field(model::ChangedSetting& value, auto&& visit) {
  SAFELAUNCH_FIELD(name);
  SAFELAUNCH_FIELD(from);
  SAFELAUNCH_FIELD(to);
}

void each_field(model::Change& value, auto&& visit) {
  SAFELAUNCH_FIELD(action);
  SAFELAUNCH_FIELD(summary);
  SAFELAUNCH_FIELD(settings);
}

#undef SAFELAUNCH_FIELD

}  // namespace safelaunch::bundle
