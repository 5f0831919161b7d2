//! Ids that are UUIDs are stored as their 16 bytes. That is smaller than a compressor makes them, and much quicker.

use retide_core::internal::ID_OF_NO_EVENT;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// The length of a UUID as text.
pub(crate) const UUID_LENGTH: usize = Hyphenated::LENGTH;

/// The bytes of an id, if it is a UUID in the one form that [`unpack_uuid`] writes: in lower case, with hyphens.
#[inline]
pub(crate) fn pack_uuid(id: &str) -> Option<[u8; 16]> {
    let text: &[u8; UUID_LENGTH] = id.as_bytes().try_into().ok()?;
    // Digits, hyphens and lower-case letters all have this bit, and upper-case letters do not.
    let is_lower_case = text.iter().fold(0x20, |bit, byte| bit & byte) != 0;
    Uuid::try_parse_ascii(text).ok().filter(|_| is_lower_case).map(Uuid::into_bytes)
}

/// Among the ids of a group, these bytes stand for [`ID_OF_NO_EVENT`]. So an erased record leaves the others packed.
pub(crate) const NO_EVENT: [u8; 16] = *b"retide: no event";

/// The bytes that stand for an id in a group of records, if there are any.
#[inline]
pub(crate) fn pack_record_id(id: &str) -> Option<[u8; 16]> {
    if id == ID_OF_NO_EVENT { Some(NO_EVENT) } else { pack_uuid(id).filter(|bytes| *bytes != NO_EVENT) }
}

/// Appends a UUID as text.
#[inline]
pub(crate) fn unpack_uuid(bytes: [u8; 16], out: &mut String) {
    out.push_str(Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut [0; UUID_LENGTH]));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_id_that_unpacks_to_itself_is_packed() {
        let id = "0f8fad5b-d9cb-469f-a165-70867728950e";
        let mut unpacked = String::new();
        unpack_uuid(pack_uuid(id).unwrap(), &mut unpacked);
        assert_eq!(unpacked, id);
        for other in [id.replace('f', "F"), id.replace('-', ""), id.replace('-', "0"), format!("{{{id}}}")] {
            assert_eq!(pack_uuid(&other), None, "{other}");
        }
    }
}
