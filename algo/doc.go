// Package algo holds the built-in federated algorithms, one in each file. Importing it registers them.
//
// They use only public packages, so any of them can be copied into another module as a starting point. Their About
// methods cite the paper, and list the differences from it or from a well-known implementation.
//
// In the comments, w is the global model, Δ a client's update, η the clients' learning rate and z the
// encoder's features.
package algo
