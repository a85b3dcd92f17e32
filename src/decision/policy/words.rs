//! The words in which a request is judged. Their spellings are public: headers, labels, log fields.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

/// Declares an enum whose variants are spelled in snake case wherever they leave the program.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($body:tt)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[derive(Display, EnumCount, IntoStaticStr, VariantArray)]
        $(#[$meta])*
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($body)* }
    };
}

words! {
    /// Whether a variant needs posteriors.
    Policy { Fixed, Learned, Unknown }
}

words! {
    /// What a request has in place of posteriors.
    State { Absent, Empty, Partial, Complete, Malformed }
}

impl State {
    /// Whether the service's original guard warns about a body in this state.
    pub fn trips_guard(self) -> bool {
        matches!(self, Self::Absent | Self::Empty | Self::Partial)
    }
}

words! {
    #[derive(Deserialize, JsonSchema)]
    Treatment { Annotate, Strip, Fill, Reject }
}

impl Treatment {
    pub fn edits(self) -> bool {
        matches!(self, Self::Fill | Self::Strip)
    }

    /// Whether the original guard warns after this was done to a body in `state`.
    pub fn leaves_warning(self, state: State) -> bool {
        match self {
            Self::Annotate => state.trips_guard(),
            Self::Strip => true,
            Self::Fill | Self::Reject => false,
        }
    }
}

words! {
    // Declared in the order in which a request's anomalies are reported.
    #[derive(Deserialize, JsonSchema)]
    Anomaly {
        UnknownVariant,
        MissingPosteriors,
        PartialPosteriors,
        UnexpectedPosteriors,
        MalformedPosteriors,
        UnknownAction,
        InvalidPosteriors,
        StalePosteriors,
        ResetPosteriors,
        MissingField,
    }
}

words! {
    /// Why a decision request is forwarded uninspected.
    Uninspected {
        EmptyBody,
        InvalidJson,
        NotAnObject,
        NotUtf8,
        TooDeep,
        TooLarge,
        Encoding,
        Grpc,
        BufferFull,
        Panic,
        InvalidProtobuf,
        NoItems,
        TooManyItems,
        BinaryTensors,
    }
}

impl Uninspected {
    /// The reason as a clause, for people.
    pub fn describe(self) -> &'static str {
        match self {
            Self::EmptyBody => "the body is empty",
            Self::InvalidJson => "the body is not valid JSON",
            Self::NotAnObject => "the body is JSON, but not an object",
            Self::NotUtf8 => "the body is not UTF-8",
            Self::TooDeep => "the body is nested more than about 200 deep",
            Self::TooLarge => "the body or its edit is larger than limits.max_body_bytes",
            Self::Encoding => "the Content-Encoding is unknown, or the gzip data is damaged",
            Self::Grpc => {
                "the request is a Connect stream, or gRPC with no schema or in another codec"
            }
            Self::BufferFull => "limits.max_buffered_bytes is used up",
            Self::Panic => "sordino has a bug",
            Self::InvalidProtobuf => "the body is not one valid protobuf message",
            Self::NoItems => "the body has no items where `each` says",
            Self::TooManyItems => {
                "there are more items, candidates or fields to edit than limits.max_batch_items allows"
            }
            Self::BinaryTensors => "the request uses the binary extension for tensors",
        }
    }
}

/// A set of anomaly kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Anomalies(u16);

impl Anomalies {
    /// There is no `state` for a request that needs no posteriors.
    pub fn of(policy: Policy, state: Option<State>, unknown_action: bool) -> Self {
        let mut anomalies = Self::default();
        if policy == Policy::Unknown {
            anomalies.insert(Anomaly::UnknownVariant);
        }
        match (policy, state) {
            (_, Some(State::Partial)) => anomalies.insert(Anomaly::PartialPosteriors),
            (_, Some(State::Malformed)) => anomalies.insert(Anomaly::MalformedPosteriors),
            (Policy::Fixed, Some(State::Complete)) => {
                anomalies.insert(Anomaly::UnexpectedPosteriors)
            }
            (Policy::Learned, Some(State::Absent | State::Empty)) => {
                anomalies.insert(Anomaly::MissingPosteriors);
            }
            _ => {}
        }
        if unknown_action {
            anomalies.insert(Anomaly::UnknownAction);
        }
        anomalies
    }

    pub fn insert(&mut self, kind: Anomaly) {
        self.0 |= 1 << kind as u8;
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, kind: Anomaly) -> bool {
        self.0 & (1 << kind as u8) != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Anomaly> {
        let kinds = if self.is_empty() { &[] } else { Anomaly::VARIANTS };
        kinds.iter().copied().filter(move |&kind| self.contains(kind))
    }
}

impl FromIterator<Anomaly> for Anomalies {
    fn from_iter<I: IntoIterator<Item = Anomaly>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | 1 << kind as u8))
    }
}
