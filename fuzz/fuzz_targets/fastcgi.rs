//! A connection means the same however its bytes are cut up, and wherever it passes between master and worker.
#![no_main]

use fpm::fastcgi::{Begin, Body, Decoder, Head, Malformed, Params};

#[derive(Debug, Default, PartialEq)]
struct Transcript {
    heads: Vec<Begin>,
    params: Vec<(Vec<u8>, Vec<u8>)>,
    bodies: Vec<u8>,
    replies: Vec<u8>,
}

fn converse(bytes: &[u8], piece: usize, hand_over: bool, seen: &mut Transcript) -> Result<(), Malformed> {
    let (mut decoder, mut params, mut pieces) = (Decoder::default(), Params::default(), bytes.chunks(piece));
    loop {
        let head = decoder.head();
        seen.replies.append(&mut decoder.replies);
        let head = head?;
        if hand_over {
            let replay = std::mem::take(&mut decoder).replay();
            decoder.feed(&replay);
            assert!(head == Head::Closing || decoder.head().as_ref() == Ok(&head));
        }
        match head {
            Head::Closing => return Ok(()),
            Head::Quiet | Head::Partial => {
                let Some(piece) = pieces.next() else { return Ok(()) };
                decoder.feed(piece);
                continue;
            }
            Head::Complete(begin) => seen.heads.push(begin),
        }
        decoder.params(&mut params)?;
        assert!(params.content_length() <= i64::MAX as u64);
        for (name, value) in params.iter() {
            assert_eq!(params.get(name), Some(value));
            seen.params.push((name.into(), value.into()));
        }
        loop {
            seen.replies.append(&mut decoder.replies);
            match decoder.body(piece) {
                Ok(Body::Data(data)) => seen.bodies.extend(data),
                Ok(Body::End | Body::Aborted) => break,
                Ok(Body::NeedMore) if pieces.len() > 0 => decoder.feed(pieces.next().unwrap()),
                outcome => {
                    let outcome = outcome.map(drop);
                    seen.replies.append(&mut decoder.replies);
                    return outcome;
                }
            }
        }
        decoder.end_request();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let (mut whole, mut cut) = Default::default();
    assert_eq!(
        converse(bytes, usize::MAX, false, &mut whole),
        converse(bytes, usize::from(choice >> 1) + 1, choice & 1 != 0, &mut cut)
    );
    assert_eq!(whole, cut);
});
