// Package sortorder builds, compares and evaluates Apache Iceberg sort orders.
//
// An [Order] is a list of fields bound to a schema by field id, so renaming a
// column changes its text and nothing else. A field is an Iceberg transform of
// a column, or an [Expression] that Iceberg cannot express. [Unbound] is the
// form that table metadata holds. Build an order with [NewBuilder] or [Parse].
//
// # Evolution
//
// Setting an order rewrites nothing: each file keeps the id of the order it was
// written in, and old orders stay in the history even when their columns are
// dropped. An order with expressions is stored in two table properties, while the
// table's standard order is its longest standard prefix. Files sorted by the
// whole order are sorted by that prefix too, so their sort order id is valid
// for every engine. [Effective] puts the two parts together again.
//
// # Keys
//
// [Order.Keys] turns rows into byte strings that compare as the rows do. Each
// field adds a byte that places nulls and then, unless it is null, its value,
// inverted if the field is descending. Integers, dates and times take 8 bytes,
// big-endian with the sign flipped, and decimals 16. Floats take 8, with -0.0
// before 0.0 and every NaN last. Strings and binary have 0x00 written as
// 0x00 0xFF, and end in 0x00 0x01. Keys survive the promotion of int to long,
// float to double and decimals to more digits.
//
// Orders are immutable and safe for concurrent use. The package performs no I/O.
package sortorder
