//! The endpoints of primitives, and what they tell admission when a kernel takes one.

use crate::base::sync::Arc;
use crate::driver::Address;
use crate::runtime::admission::{Holder, Peer, WaitKey};
use crate::runtime::stream::{TrackedEndpoint, Waits};

/// Defines a public endpoint: a typed handle to state that its clones share. `Debug` prints the
/// result of the method `$size`.
macro_rules! endpoint_type {
    (
        $(#[$doc:meta])*
        $name:ident<$param:ident $(= $default:ty)?> { $field:ident: $shared:ty }, $size:ident
    ) => {
        $(#[$doc])*
        pub struct $name<$param $(= $default)?> {
            pub(crate) $field: Arc<$shared>,
            marker: std::marker::PhantomData<fn() -> $param>,
        }

        impl<$param> $name<$param> {
            fn new($field: Arc<$shared>) -> Self {
                Self { $field, marker: std::marker::PhantomData }
            }
        }

        impl<$param> Clone for $name<$param> {
            fn clone(&self) -> Self {
                Self::new(Arc::clone(&self.$field))
            }
        }

        impl<$param> std::fmt::Debug for $name<$param> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = std::any::type_name::<Self>();
                f.debug_struct(name).field(stringify!($size), &self.$size()).finish()
            }
        }
    };
}

pub(crate) use endpoint_type;

/// A handle through which a running kernel deals with other work.
pub(crate) trait Endpoint {
    fn arg(&self) -> EndpointArg;
}

/// One endpoint of a primitive, as it is passed to a kernel. From these, admission learns who may
/// wait for whom.
#[derive(Clone, Debug, Default)]
pub(crate) struct EndpointArg {
    /// What the kernel may wait for through it, if the kernel waits at all.
    pub(crate) awaits: Option<WaitKey>,
    /// What other work may be waiting for, and the kernel may supply through it.
    pub(crate) notifies: Option<WaitKey>,
    /// Who can end that wait, if the library knows.
    pub(crate) peer: Option<Peer>,
    /// Shows those whom it may notify that it still can.
    pub(crate) holder: Option<Holder>,
    /// Whoever is notified takes that as proof of success, so a failed kernel must not use it.
    pub(crate) publishes: bool,
    /// It orders memory at system scope, and so across memory sync domains.
    pub(crate) is_system_scope: bool,
    /// Set if the endpoint must learn when the kernel has ended, as a channel's must.
    pub(crate) tracked: Option<Arc<dyn TrackedEndpoint>>,
    /// Set for a work queue. Its end is found within one grid, so no two kernels may share it.
    pub(crate) work_queue: Option<Address>,
}

impl EndpointArg {
    /// The endpoint of words that a kernel may read, write or spin on.
    pub(crate) fn shared_words(address: Address) -> Self {
        let key = Some(WaitKey::Value(address));
        Self { awaits: key, notifies: key, is_system_scope: true, ..Self::default() }
    }

    pub(crate) fn add_to(&self, Waits { set, endpoints }: &mut Waits) {
        let awaits = self.awaits.filter(|_| set.waits);
        set.polls_host |= self.is_system_scope && awaits.is_some();
        set.publishes |= self.publishes;
        set.awaited.extend(awaits);
        set.notified.extend(self.notifies);
        set.partners.peers.extend(self.peer.clone());
        set.partners.held.extend(self.holder.clone());
        endpoints.extend(self.tracked.clone());
    }
}
