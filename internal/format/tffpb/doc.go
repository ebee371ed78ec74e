// Package tffpb holds the generated tf.train.Example messages that TensorFlow Federated's datasets store.
package tffpb

//go:generate sh -c "protoc --plugin=protoc-gen-go=\"$(go tool -n protoc-gen-go)\" --go_out=. --go_opt=paths=source_relative example.proto"
