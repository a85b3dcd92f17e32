//! A secret order of all the numbers that have a given row of digits, each of its own radix.
//!
//! It is a Feistel network on HMAC, as in format-preserving encryption. The key is never kept, so
//! nobody needs to undo it.

use ring::{digest, hmac};

const ROUNDS: u8 = 8;

#[derive(Debug, Clone, Copy)]
pub struct Digit {
    pub value: u16,
    pub radix: u16,
}

/// Replaces `digits` with the next number in the secret order that `is_fit` accepts. The order is
/// one circle, so fit numbers get different ones, and only a number that is alone gets itself.
pub fn advance(key: &hmac::Key, digits: &mut [Digit], is_fit: impl Fn(&[Digit]) -> bool) {
    let mut rank = digits.to_vec();
    permute(key, &mut rank, true);
    loop {
        for digit in &mut rank {
            digit.value = (digit.value + 1) % digit.radix;
            if digit.value > 0 {
                break;
            }
        }
        digits.copy_from_slice(&rank);
        permute(key, digits, false);
        if is_fit(digits) {
            return;
        }
    }
}

fn permute(key: &hmac::Key, digits: &mut [Digit], is_forward: bool) {
    // The network needs two halves.
    if let [Digit { value, radix }] = digits {
        let mut order: Vec<_> = (0..*radix).collect();
        order.sort_by_cached_key(|it| hmac::sign(key, &it.to_le_bytes()).as_ref().to_vec());
        let rank = order.iter().position(|it| it == value).expect("each value has a rank");
        *value = if is_forward { rank as u16 } else { order[usize::from(*value)] };
        return;
    }
    let (left, right) = digits.split_at_mut(digits.len() / 2);
    for step in 0..ROUNDS {
        let round = if is_forward { step } else { ROUNDS - 1 - step };
        let (changed, other) =
            if round % 2 == 0 { (&mut *left, &*right) } else { (&mut *right, &*left) };
        let input: Vec<_> =
            other.iter().flat_map(|digit| digit.value.to_le_bytes()).chain([round]).collect();
        let seed = hmac::sign(key, &input);
        for (block, digits) in changed.chunks_mut(16).enumerate() {
            let noise =
                digest::digest(&digest::SHA256, &[seed.as_ref(), &block.to_le_bytes()].concat());
            for (Digit { value, radix }, noise) in
                digits.iter_mut().zip(noise.as_ref().as_chunks().0)
            {
                let shift = u16::from_le_bytes(*noise) % *radix;
                *value = (*value + if is_forward { shift } else { *radix - shift }) % *radix;
            }
        }
    }
}
