//! Runs each model. `LOOM_MAX_PREEMPTIONS` makes the search deeper.

/// Tries every schedule in which threads are preempted at most so often.
fn explore(preemptions: usize, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    builder.check(move || gpu_sync_models::checks::run(model));
}

macro_rules! models {
    ($($module:ident { $($name:ident: $preemptions:literal,)* })*) => {$(
        mod $module {$(
            #[test]
            fn $name() {
                super::explore($preemptions, gpu_sync_models::checks::$module::$name);
            }
        )*}
    )*};
}

models! {
    completion {
        whoever_sees_the_end_sees_the_output: 4,
        an_outcome_never_changes: 4,
        a_report_is_read_whole_or_not_at_all: 4,
        a_promised_future_is_woken: 4,
        a_polled_future_is_woken: 4,
        ordered_tasks_each_run_once_even_if_an_earlier_one_is_added_late: 3,
    }
    gap {
        a_waiter_never_runs_during_a_synchronising_call: 3,
        synchronising_calls_take_turns: 3,
        a_waiter_that_a_live_one_needs_is_not_held_for_a_gap: 3,
    }
    held {
        work_that_is_held_behind_a_waiter_is_not_overtaken: 3,
        no_work_is_left_held_as_the_launch_thread_leaves: 3,
        a_read_on_another_stream_is_submitted_after_a_held_write: 3,
    }
    lock {
        the_host_and_the_device_take_turns: 3,
        a_request_that_is_withdrawn_holds_nobody_up: 2,
    }
    reclamation {
        memory_is_released_once_and_only_after_its_last_use: 3,
    }
    service {
        no_request_is_lost_or_repeated_as_the_kernel_falls_idle: 2,
        two_callers_each_get_their_own_answer: 2,
        nothing_is_launched_while_it_is_quiesced: 2,
    }
}
