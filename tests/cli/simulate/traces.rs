//! Traces as people save them, and bad ones.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use lab::assert_says;

use super::{THREE_JOBS, in_four_cpus};
use crate::as_saved;

const SWF: &str = "; Computer: made up
;
 1   0  7 100 4 -1 -1  4 200 -1 1 1 1 -1 -1 -1 -1 -1
 2  10  7   5 4 -1 -1 -1   1 -1 1 2 1 -1 -1 -1 -1 -1
 3  15 -1  -1 4 -1 -1  4 200 -1 5 2 1 -1 -1 -1 -1 -1

 4  20  7  95 8 -1 -1  2  -1 -1 1 -1 1 -1 -1 -1 -1 -1
 5  25  7  10 0 -1 -1  0 200 -1 5 2 1 -1 -1 -1 -1 -1
";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_form_of_a_csv_trace_does_not_matter() {
    let typed = [
        &THREE_JOBS.replace(',', ";"),
        &THREE_JOBS.replace(',', "\t"),
        &THREE_JOBS.replace(',', " , "),
        &THREE_JOBS.replace('\n', "\r"),
        &THREE_JOBS.replace('\n', "\n\n,,,\n"),
        &format!("Jobs of March, by name\nsep=,\n\n{THREE_JOBS}"),
        "Job ID,Submit Time,Runtime (s),CPUs\na,0,100,4\nb,10,5,4\nc,20,95,2",
        "cpu,run,submit,name\n2,95,20,c\n4,100,0,a\n4,5,10,b\n",
        "name,submit,run,cpu\na,0s,1m40s,4000m\nb,0:00:10,00:00:05,4\n\"c\",20,1m 35s,\"2,0\"\n",
        "name;submit;run;cpu\na;0,0;100,00;4,0\nb;10,0;5,00;4,0\nc;20,0;95,00;2,0\n",
        "name,submit,run,cpu\na,2024-02-29 23:59:50,100,4\nb,2024/03/01 00:00:00,5,4\nc,2024-03-01T00:00:10,95,2\n",
        "name,submit,run,cpu\na,2024-03-01T09:00:00Z,100,4\nb,2024-03-01T10:00:10+01:00,5,4\nc,2024-03-01 09:00:20 UTC,95,2\n",
        "name,submit,run,cpu\na,1709283600,100,4\nb,1709283610,5,4\nc,1709283620,95,2\n",
    ];
    let clean = in_four_cpus(THREE_JOBS).json();
    let forms = typed.map(|text: &str| text.as_bytes().to_vec()).into_iter().chain(as_saved(THREE_JOBS));
    for form in forms.chain([gzip(THREE_JOBS.as_bytes())]) {
        let read = in_four_cpus(&form);
        assert_eq!((read.json(), &*read.err), (clean.clone(), ""), "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn swf_gives_what_the_same_jobs_give_as_csv_and_says_what_it_dropped() {
    let as_csv = in_four_cpus("id,submit,run,cpu\n1,0,100,4\n2,10,5,4\n4,20,95,2\n").json();
    for form in [SWF.as_bytes().to_vec(), gzip(SWF.as_bytes())].into_iter().chain(as_saved(SWF)) {
        let read = in_four_cpus(form);
        assert_eq!(read.json(), as_csv);
        assert_says(&read.err, &["dropped 2 jobs", "line 5"]);
    }
}

#[test]
fn a_column_that_is_not_understood_is_named() {
    assert_says(&in_four_cpus("submit,run,cpu,memroy\n0,1,1,1Gi\n").err, &["ignored", "\"memroy\""]);
}

#[test]
fn a_row_of_totals_is_no_job() {
    let read = in_four_cpus(format!("{THREE_JOBS}Total,30,200,10\n,,,\n"));
    assert_eq!(read.json(), in_four_cpus(THREE_JOBS).json());
    assert_says(&read.err, &["ignored line 5"]);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (row, want) in [
        ("d,30,soon,1", "run: \"soon\" is not a duration"),
        ("d,30,-5,1", "run: \"-5\" is not a time of zero or more"),
        ("d,30,1:30,1", "could be hours and minutes, or minutes and seconds"),
        ("d,30,\"1,500\",1", "could be 1500 or 1.500"),
        ("d,30,1e300,1", "over 100 years"),
        ("d,30,5,many", "cpu: \"many\" is not a quantity"),
        ("d,30,5,1,5", "5 cells, and the header 4"),
        ("d,30,,1", "no run time"),
        ("d,30,5", "no resource"),
        ("d,01/02/2024 10:00,5,1", "day and month are ambiguous"),
        ("d,2024-02-01 10:00,5,1", "use one form"),
        ("\"d,30,5,1\ne,40,5,1", "never closed"),
    ] {
        let trace = format!("A title\n{THREE_JOBS}\n\n{row}\n");
        for form in [trace.replace('\n', "\r\n"), trace] {
            assert_says(in_four_cpus(form).failure(2), &["<stdin>:8: ", want]);
        }
    }
    assert_says(in_four_cpus(format!("{SWF}6 30 7 10")).failure(2), &["<stdin>:9: ", "18 fields, and this has 4"]);
    assert_says(in_four_cpus(SWF.replace(" 95 ", " x ")).failure(2), &["<stdin>:7: field 4, the run time"]);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (trace, want) in [
        ("", "is empty"),
        ("a,0,100,4\n", "no header"),
        ("name,submit,run,cpu\n", "has no job"),
        ("name,submit,run (min),cpu\na,0,1,1\n", "no column run"),
        ("name,submit,run\na,0,1\n", "no column for a resource"),
        ("submit,run,cpu,cores\n0,1,1,2\n", "\"cpu\" and \"cores\" mean the same"),
        ("submit,run,memory\n0,1,4096\n", "a bare number means bytes"),
        ("submit,run,cpu,queue\n0,1,1,other\n", "<stdin>:2: there is no Queue \"other\"; the Queues are team/default"),
    ] {
        assert_says(in_four_cpus(trace).failure(2), &[want]);
    }
    assert_says(in_four_cpus(&gzip(SWF.as_bytes())[..40]).failure(2), &["cannot decompress"]);
}

#[test]
fn a_trace_past_a_limit_is_refused() {
    assert_says(in_four_cpus("0,1,1\n".repeat(1_000_001)).failure(2), &["over 1000000 lines"]);
    assert_says(in_four_cpus(gzip(&[b' '; 1 << 20]).repeat(129)).failure(2), &["over 128 MiB"]);
}
