use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::record::*;
use super::*;

fn begin(id: u16, role: u8, keep: bool) -> Vec<u8> {
    padded(BEGIN_REQUEST, id, &[0, role, keep.into(), 0, 0, 0, 0, 0], 0)
}

fn padded(kind: u8, id: u16, content: &[u8], padding: usize) -> Vec<u8> {
    [&header(kind, id, content.len(), padding)[..], content, &vec![0xAA; padding]].concat()
}

fn stream(kind: u8, id: u16, bytes: &[u8], size: usize, padding: usize) -> Vec<u8> {
    bytes.chunks(size).chain([&[][..]]).flat_map(|content| padded(kind, id, content, padding)).collect()
}

fn fed(parts: &[Vec<u8>]) -> Decoder {
    let mut decoder = Decoder::default();
    decoder.feed(&parts.concat());
    decoder
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn requests_survive_any_split_padding_and_handover(
        pairs in btree_map(vec(1_u8.., 1..200), vec(1_u8.., 0..300), 0..8),
        body in vec(any::<u8>(), 0..600),
        (id, keep) in (1_u16.., any::<bool>()),
        (record_size, padding, read_size) in (1_usize..400, 0_usize..256, 1_usize..500),
        hand_over in any::<bool>(),
    ) {
        let mut encoded = Vec::new();
        pairs.iter().for_each(|(name, value)| put_pair(&mut encoded, name, value));
        let request =
            [begin(id, 1, keep), stream(PARAMS, id, &encoded, record_size, padding), stream(STDIN, id, &body, record_size, padding)];
        let wire = request.concat().repeat(2);
        let mut reads = wire.chunks(read_size);
        let mut decoder = Decoder::default();
        for _ in 0..2 {
            while decoder.head()? != Head::Complete(Begin { id, role: 1, keep }) {
                if hand_over && read_size > 20 {
                    decoder = fed(&[decoder.replay()]);
                }
                decoder.feed(reads.next().unwrap());
            }
            let mut params = Params::default();
            decoder.params(&mut params)?;
            prop_assert!(params.iter().skip(1).eq(pairs.iter().map(|(name, value)| (&name[..], &value[..]))));
            let mut seen = Vec::new();
            loop {
                match decoder.body(read_size)? {
                    Body::Data(bytes) => seen.extend_from_slice(bytes),
                    Body::NeedMore => decoder.feed(reads.next().unwrap()),
                    _ => break,
                }
            }
            prop_assert_eq!(&seen, &body);
            decoder.end_request();
        }
        prop_assert_eq!(decoder.head()?, Head::Quiet);
        prop_assert!(decoder.replies.is_empty());
    }

    #[test]
    fn any_records_give_only_whole_replies(records in vec((0_u8..14, 0_u16..3, vec(0_u8..4, 0..12)), 0..30)) {
        let mut decoder = Decoder::default();
        for (kind, id, content) in records {
            decoder.feed(&padded(kind, id, &content, 0));
            if let Ok(Head::Complete(_)) = decoder.head() {
                let _ = decoder.params(&mut Params::default());
                let _ = decoder.body(5);
            }
        }
        let mut replies = &decoder.replies[..];
        while let Some(header) = Header::parse(replies) {
            prop_assert!([END_REQUEST, GET_VALUES_RESULT, UNKNOWN_TYPE].contains(&header.kind));
            replies = &replies[header.record_length()..];
        }
        prop_assert!(replies.is_empty());
    }
}

#[test]
fn get_values_says_that_there_is_no_multiplexing() {
    let mut decoder = fed(&[padded(GET_VALUES, 0, b"\x0e\0FCGI_MAX_CONNS\x0f\0FCGI_MPXS_CONNS", 0)]);
    assert_eq!(decoder.head(), Ok(Head::Quiet));
    assert_eq!(decoder.replies, b"\x01\x0a\0\0\0\x12\x06\0\x0f\x01FCGI_MPXS_CONNS0\0\0\0\0\0\0");
}

#[test]
fn an_unknown_type_is_named_in_the_reply() {
    let mut decoder = fed(&[padded(42, 0, b"abc", 5)]);
    assert_eq!(decoder.head(), Ok(Head::Quiet));
    assert_eq!(decoder.replies, padded(UNKNOWN_TYPE, 0, &[42, 0, 0, 0, 0, 0, 0, 0], 0));
}

#[test]
fn a_second_request_is_refused_and_the_first_goes_on() {
    let other = [begin(2, 1, true), padded(PARAMS, 2, b"\x01\x01ab", 0), padded(STDIN, 2, b"no", 0)].concat();
    let mut decoder =
        fed(&[begin(1, 1, true), other.clone(), padded(PARAMS, 1, b"", 0), other, padded(STDIN, 1, b"yes", 0)]);
    assert!(matches!(decoder.head(), Ok(Head::Complete(Begin { id: 1, .. }))));
    assert_eq!(decoder.body(9), Ok(Body::Data(b"yes")));
    assert_eq!(decoder.replies, end_request(2, CANNOT_MULTIPLEX).repeat(2));
}

#[test]
fn an_abort_ends_the_head_or_the_body() {
    let abort = padded(ABORT_REQUEST, 1, b"", 0);
    for (keep, outcome) in [(true, Head::Quiet), (false, Head::Closing)] {
        let mut decoder = fed(&[begin(1, 1, keep), abort.clone()]);
        assert_eq!(decoder.head(), Ok(outcome));
        assert_eq!(decoder.replies, end_request(1, COMPLETE));
    }
    let mut decoder = fed(&[begin(1, 1, true), padded(PARAMS, 1, b"", 0), abort]);
    decoder.head().unwrap();
    assert_eq!(decoder.body(9), Ok(Body::Aborted));
}

#[test]
fn an_unknown_role_is_refused() {
    let mut decoder = fed(&[begin(1, 9, false)]);
    assert_eq!(decoder.head(), Ok(Head::Closing));
    assert_eq!(decoder.replies, end_request(1, UNKNOWN_ROLE));
}

#[test]
fn bad_input_is_named() {
    assert_eq!(fed(&[b"GET / HTTP/1.1\r\n".to_vec()]).head(), Err(Malformed::NotFastcgi));
    assert_eq!(fed(&[padded(BEGIN_REQUEST, 1, b"x", 0)]).head(), Err(Malformed::BadBegin));
    let params = |size| fed(&[begin(1, 1, false), stream(PARAMS, 1, &vec![0; size], 65535, 0)]).head();
    assert!(matches!(params(MAX_PARAMS), Ok(Head::Complete(_))));
    assert_eq!(params(MAX_PARAMS + 1), Err(Malformed::ParamsTooLarge));
    assert_eq!(Params::default().decode(b"\x01\xff\xff\xff\xffa"), Err(Malformed::BrokenPair));
}

#[test]
fn the_last_value_of_a_name_wins_and_ends_at_nul() {
    let mut params = Params::default();
    params.decode(b"\x01\x01a1\x01\x01b2\x01\x03a3\0x").unwrap();
    assert!(params.iter().eq([(&b"a"[..], &b"3"[..]), (b"b", b"2")]));
}

#[test]
fn every_failure_fits_its_reply() {
    for failure in [Failure::BadGateway, Failure::Unavailable, Failure::Timeout] {
        let (bytes, length) = failure.reply(7, true);
        assert_eq!(
            bytes[..length],
            [padded(STDOUT, 7, failure.page(), 0), end_request(7, COMPLETE).to_vec(), FAREWELL.to_vec()].concat()
        );
    }
}
