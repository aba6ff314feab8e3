//! The simulation, with the fuzzer making each choice and the oracle judging the result.
#![no_main]

use libfuzzer_sys::fuzz_target;
use stallgate_fuzz::model::history;

fuzz_target!(|choices: &[u8]| {
    history::run(choices.to_vec()).verdict().unwrap_or_else(|story| panic!("{story}"));
});
