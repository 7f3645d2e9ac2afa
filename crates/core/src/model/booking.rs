//! One run that is booked. A million may wait in a node's memory, so each takes only one allocation.

use std::{borrow::Borrow, cmp::Ordering, sync::Arc};

use onecron_protocol::codec;
use serde::{Deserialize, Serialize};

use super::{Input, JobId, Task, Trigger};
use crate::Time;

/// Its key, who booked it and its parameters, encoded in that order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Unpacked", into = "Unpacked")]
pub struct Booking(Arc<[u8]>);

/// A booking as it is stored and shown.
#[derive(Serialize, Deserialize)]
pub struct Unpacked {
    pub by: Arc<str>,
    pub input: Option<Arc<Input>>,
}

/// The length of the key and the weight come before the key.
const HEADER: usize = 8;
const NO_KEY: u32 = u32::MAX;

impl Booking {
    pub(crate) fn new(by: &str, input: &Input) -> Self {
        let key = input.key.as_deref();
        let mut bytes = Vec::with_capacity(128);
        bytes.extend(key.map_or(NO_KEY, |key| key.len() as u32).to_le_bytes());
        bytes.extend((1 + input.bytes() as u32 / 256).to_le_bytes());
        bytes.extend(key.unwrap_or_default().as_bytes());
        Self(codec::encode_after(bytes, &(by, &input.params)).into())
    }

    fn number_at(&self, offset: usize) -> u32 {
        self.0[offset..]
            .first_chunk()
            .copied()
            .map_or(0, u32::from_le_bytes)
    }

    pub(crate) fn key(&self) -> Option<&[u8]> {
        let length = self.number_at(0);
        (length != NO_KEY).then(|| &self.0[HEADER..][..length as usize])
    }

    /// What it counts towards the limit on bookings.
    pub(crate) fn weight(&self) -> u64 {
        self.number_at(4).into()
    }

    pub fn unpack(&self) -> Unpacked {
        let key = self.key();
        let rest = &self.0[HEADER + key.map_or(0, <[u8]>::len)..];
        let (by, params) = codec::decode(rest).expect("`new` has encoded it");
        let key = key.map(|key| String::from_utf8_lossy(key).into());
        let input = Input { key, params };
        Unpacked {
            by,
            input: (input != Input::default()).then(|| input.into()),
        }
    }

    pub fn task(&self, job: JobId, scheduled: Time) -> Task {
        let Unpacked { by, input } = self.unpack();
        Task {
            input,
            ..Task::new(job, scheduled, Trigger::Manual { by })
        }
    }
}

impl From<Unpacked> for Booking {
    fn from(Unpacked { by, input }: Unpacked) -> Self {
        Self::new(&by, input.as_deref().unwrap_or(&Input::default()))
    }
}

impl From<Booking> for Unpacked {
    fn from(booking: Booking) -> Self {
        booking.unpack()
    }
}

/// A booking that stands for its key in a map.
#[derive(Debug, Clone, Eq)]
pub(crate) struct ByKey(pub(crate) Booking);

impl ByKey {
    fn key(&self) -> &[u8] {
        self.0.key().unwrap_or_default()
    }
}

impl Borrow<[u8]> for ByKey {
    fn borrow(&self) -> &[u8] {
        self.key()
    }
}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_booking_gives_back_what_it_was_given() {
        let long = "é".repeat(300);
        for key in [None, Some(""), Some("order/17"), Some(&*long)] {
            for params in [vec![], vec![("A".into(), long.as_str().into())]] {
                let input = Input {
                    key: key.map(Into::into),
                    params: params.into(),
                };
                let booking = Booking::new("me", &input);
                let stored: Booking = codec::decode(&codec::encode(&booking)).unwrap();
                assert_eq!(stored, booking);

                let unpacked = stored.unpack();
                assert_eq!(&*unpacked.by, "me");
                assert_eq!(*unpacked.input.unwrap_or_default(), input);
                assert_eq!(stored.weight(), 1 + input.bytes() as u64 / 256);
            }
        }
    }
}
