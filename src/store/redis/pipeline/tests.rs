use super::*;
use crate::classify::Subject;
use crate::config::settings::Address;
use crate::store::redis::redirect::{Redirect, RedirectTrail};

const TIMEOUT: Duration = Duration::from_millis(5);

fn ms(millis: i64) -> Time {
    Time::from_micros(millis * 1000)
}

fn queued(name: u8, slot: u16, urgency: Urgency) -> QueuedCall {
    let mut queued = QueuedCall::probe(Subject([name; 12]));
    (queued.responder.slot, queued.call.urgency) = (slot, urgency);
    queued
}

fn pipeline_with(calls: impl IntoIterator<Item = QueuedCall>) -> Pipeline {
    let mut pipeline = Pipeline::new(TIMEOUT);
    calls.into_iter().for_each(|queued| pipeline.push(queued));
    pipeline
}

/// The names of the commands written.
fn write(pipeline: &mut Pipeline, now: Time) -> Vec<String> {
    let mut names = Vec::new();
    let commands = pipeline.send(Grouping::BySlot, now, |command| {
        let packed = String::from_utf8_lossy(&command.get_packed_command()).into_owned();
        names.push(packed.lines().nth(2).unwrap().to_owned());
    });
    pipeline.written(commands, now..now);
    names
}

/// The names of the calls in each unanswered command.
fn answer_all(pipeline: &mut Pipeline) -> Vec<Vec<u8>> {
    let names = |sent: SentCommand| sent.calls.iter().map(|call| call.subject.0[0]).collect();
    std::iter::from_fn(|| pipeline.answered()).map(names).collect()
}

#[test]
fn calls_of_one_slot_share_a_command_and_keep_their_order() {
    let mut calls = [(1, 9), (2, 4), (3, 9), (4, 4), (5, 9)]
        .map(|(name, slot)| queued(name, slot, Urgency::Request));
    let to = Address { host: "importing".into(), port: 1 };
    calls[4].responder.redirects = RedirectTrail::default();
    calls[4].responder.redirects.follow(&Redirect { to, is_permanent: false });
    let mut pipeline = pipeline_with(calls);
    assert_eq!(write(&mut pipeline, ms(0)), ["EVALSHA", "EVALSHA", "ASKING", "EVALSHA"]);
    assert_eq!(answer_all(&mut pipeline), [vec![2, 4], vec![1, 3], vec![], vec![5]]);
    assert!(pipeline.is_idle());
}

#[test]
fn no_command_holds_more_ops_than_the_script_takes() {
    let mut pipeline = pipeline_with((0..3).map(|name| {
        let mut queued = queued(name, 0, Urgency::Request);
        queued.call.ops = Ops::chunks([queued.call.ops[0]; Ops::MAX / 2]).next().unwrap();
        queued
    }));
    write(&mut pipeline, ms(0));
    assert_eq!(answer_all(&mut pipeline), [vec![0, 1], vec![2]]);
}

#[test]
fn each_call_has_its_own_timeout_from_the_write() {
    let urgencies = [Urgency::Background, Urgency::Request, Urgency::Patient];
    let mut pipeline = pipeline_with(urgencies.map(|urgency| queued(0, 0, urgency)));
    write(&mut pipeline, ms(1000));
    for deadline in [1005, 1100, 2000] {
        assert_eq!(pipeline.next_deadline(None), Some(ms(deadline)));
        assert_eq!(pipeline.expire_sent(ms(deadline - 1), |it| it.outcome), 0);
        assert_eq!(pipeline.expire_sent(ms(deadline), |it| it.outcome), 1);
    }
    assert_eq!(pipeline.next_deadline(None), None);
}

#[test]
fn a_backlog_is_sent_a_window_at_a_time_and_is_never_late_while_redis_answers() {
    let mut pipeline = pipeline_with((0..1000).map(|_| queued(0, 0, Urgency::Request)));
    for round in 0..10 {
        let now = ms(4 * round);
        write(&mut pipeline, now);
        assert_eq!(pipeline.next_deadline(pipeline.unanswered_since()), Some(now + TIMEOUT));
        assert_eq!(answer_all(&mut pipeline).concat().len(), 100);
    }
    assert!(pipeline.is_idle());
}

#[test]
fn calls_that_were_given_up_on_still_fill_the_window() {
    let mut pipeline = pipeline_with((0..150).map(|_| queued(0, 0, Urgency::Request)));
    pipeline.push(queued(1, 0, Urgency::Patient));
    write(&mut pipeline, ms(0));
    assert_eq!(pipeline.expire_sent(ms(5), |it| it.outcome), 100);
    assert_eq!(pipeline.expire_waiting(TIMEOUT).len(), 50);
    assert!(write(&mut pipeline, ms(5)).is_empty());
    assert_eq!(pipeline.next_deadline(pipeline.unanswered_since()), Some(ms(100)));

    answer_all(&mut pipeline);
    write(&mut pipeline, ms(50));
    assert_eq!(answer_all(&mut pipeline), [[1]]);
}

#[test]
fn after_noscript_calls_go_again_in_order_with_the_source() {
    let mut pipeline = Pipeline::new(TIMEOUT);
    for name in [1, 2] {
        pipeline.push(queued(name, 0, Urgency::Request));
        write(&mut pipeline, ms(0));
    }
    pipeline.push(queued(3, 0, Urgency::Request));
    for expected in [&[][..], &["EVAL"]] {
        let refused = pipeline.answered().unwrap();
        pipeline.resend(refused);
        assert_eq!(write(&mut pipeline, ms(1)), expected);
    }
    assert_eq!(answer_all(&mut pipeline), [[1, 2, 3]]);
}

#[test]
fn grouped_by_subject_no_command_mixes_two() {
    let mut pipeline = pipeline_with([1, 2, 1, 3, 2].map(|name| queued(name, 0, Urgency::Request)));
    pipeline.send(Grouping::BySubject, ms(0), |_| {});
    assert_eq!(answer_all(&mut pipeline), [vec![1, 1], vec![2, 2], vec![3]]);
}

#[test]
fn a_call_keeps_the_timeout_that_it_was_written_under() {
    let mut pipeline = pipeline_with((0..500).map(|_| queued(0, 0, Urgency::Request)));
    pipeline.set_timeout(4 * TIMEOUT);
    write(&mut pipeline, ms(0));
    pipeline.set_timeout(TIMEOUT);
    assert!(write(&mut pipeline, ms(1)).is_empty(), "the smaller window is more than full");
    assert_eq!(pipeline.next_deadline(None), Some(ms(20)));
    assert_eq!([19, 20].map(|now| pipeline.expire_sent(ms(now), |it| it.outcome)), [0, 400]);
}
