// Package option lets an option be declared once, as an exported field of a struct. Its key in an experiment
// file, its default, its validation and its documentation all come from that field:
//
//	type FedProx struct {
//		Mu *float64 `default:"0.01" range:"[0,inf)" doc:"Coefficient of the proximal term."`
//	}
//
// The tags are:
//
//	yaml:"key"        the key; without it, the field's name in snake_case; "-" for a field that is not an option
//	default:"..."     the value, in YAML, when the key is absent
//	range:"[0,1)"     the allowed numbers; a bound may be inf
//	oneof:"a b c"     the allowed values
//	path:""           a path, resolved relative to the experiment file's directory
//	path:"or-name"    the same if [IsPath] accepts it, and otherwise a name, which is kept as it is
//	required:""       the key must be given
//	doc:"..."         a sentence for the reference
//
// Range, oneof and path apply to each element of a slice, array or map. A struct is a section, and an embedded
// struct's keys are siblings of its parent's. An option may be absent if it is a pointer, or if it has no default and
// its range or oneof excludes zero. A field whose type has a [Registry] is chosen by name, and a [Union] can be
// written in several forms. A type that implements [encoding.TextUnmarshaler] and [encoding.TextMarshaler] is
// written as a string.
//
// A struct may have a method Validate() error, which runs after its fields have been validated. It names a key, relative
// to the struct, with [Errorf]. With a pointer receiver it may also fill in a default that depends on other options.
// It can run more than once.
package option
