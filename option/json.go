package option

import "encoding/json"

// MarshalJSON returns the document with each scalar as a string, since only decoding gives it a type. A name that an
// override has turned into a section has the key "".
func (d *Document) MarshalJSON() ([]byte, error) { return json.Marshal(d.root.convertToJSON()) }

func (n *node) convertToJSON() any {
	switch n.kind {
	case scalar:
		return n.text
	case list:
		items := make([]any, len(n.children))
		for i, c := range n.children {
			items[i] = c.convertToJSON()
		}
		return items
	case mapping:
		entries := map[string]any{}
		for _, c := range n.children {
			entries[c.key] = c.convertToJSON()
		}
		return entries
	default:
		return nil
	}
}
