use std::collections::BTreeMap;

super::fields! {
    { pool: String }

    NodePoolApplied { description: String, meta: BTreeMap<String, String> }

    NodePoolDeleted {}
}
