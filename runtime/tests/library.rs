//! The library, as another crate uses it.

#[test]
fn a_new_request_asks_for_nothing() {
    let request = subjail::Request::new(["true"]).unwrap();
    assert_eq!(request.options.mode(), None);
}
