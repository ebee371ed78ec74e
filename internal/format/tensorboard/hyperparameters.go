package tensorboard

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, from the hparams plugin's plugin_data.proto and from google.protobuf.Value.
const (
	dataSessionStart       = 3
	sessionHyperparameters = 1
	entryKey               = 1
	entryValue             = 2
	kindNumber             = 2
	kindString             = 3
)

// emptyTensor is a TensorProto of float32 with the shape [0]. TensorBoard skips a summary that has no value.
var emptyTensor = []byte{0x08, 0x01, 0x12, 0x02, 0x12, 0x00}

// WriteHyperparameters adds the run to the HParams dashboard. A value that is a finite number is stored as one.
func (w *Writer) WriteHyperparameters(values map[string]string) {
	var session []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entry := appendBytes(appendBytes(nil, entryKey, []byte(name)), entryValue, encodeValue(values[name]))
		session = appendBytes(session, sessionHyperparameters, entry)
	}
	plugin := appendBytes(appendBytes(nil, pluginName, []byte("hparams")), pluginContent, appendBytes(nil, dataSessionStart, session))
	v := appendBytes(nil, valueTag, []byte("_hparams_/session_start_info"))
	v = appendBytes(v, valueTensor, emptyTensor)
	v = appendBytes(v, valueMetadata, appendBytes(nil, metadataPlugin, plugin))
	w.event(0, eventSummary, appendBytes(nil, summaryValue, v))
}

func encodeValue(text string) []byte {
	if x, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(x) && !math.IsInf(x, 0) {
		return protowire.AppendFixed64(protowire.AppendTag(nil, kindNumber, protowire.Fixed64Type), math.Float64bits(x))
	}
	return appendBytes(nil, kindString, []byte(text))
}
