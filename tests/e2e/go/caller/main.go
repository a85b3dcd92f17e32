// Command caller makes one call for each line on stdin, and prints who answered or why it failed.
//
// Usage: caller http|round_robin|pick_first ADDRESS...
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
)

const patience = 10 * time.Second

// overHTTP dials the first address that accepts, as Go does with the addresses of one name.
func overHTTP(addresses []string) func() ([]byte, error) {
	dial := func(context.Context, string, string) (connection net.Conn, err error) {
		for _, address := range addresses {
			if connection, err = net.Dial("tcp", address); err == nil {
				break
			}
		}
		return
	}
	client := http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: patience}
	return func() ([]byte, error) {
		response, err := client.Post("http://ads/port", "application/json", strings.NewReader("{}"))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		return io.ReadAll(response.Body)
	}
}

// plainBytes is a gRPC codec for messages that have no schema.
type plainBytes struct{}

func (plainBytes) Name() string                        { return "proto" }
func (plainBytes) Marshal(message any) ([]byte, error) { return message.([]byte), nil }
func (plainBytes) Unmarshal(data []byte, into any) error {
	*into.(*[]byte) = append([]byte{}, data...)
	return nil
}

func overGRPC(policy string, addresses []string) func() ([]byte, error) {
	var state resolver.State
	for _, address := range addresses {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	names := manual.NewBuilderWithScheme("fixed")
	names.InitialState(state)
	channel, err := grpc.NewClient("fixed:///ads",
		grpc.WithResolvers(names),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultServiceConfig(fmt.Sprintf(`{"loadBalancingPolicy": %q}`, policy)))
	if err != nil {
		log.Fatal(err)
	}
	return func() (answer []byte, err error) {
		deadline, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err = channel.Invoke(deadline, "/T/Port", []byte{}, &answer, grpc.ForceCodec(plainBytes{}))
		return
	}
}

func main() {
	kind, addresses := os.Args[1], os.Args[2:]
	var call func() ([]byte, error)
	if kind == "http" {
		call = overHTTP(addresses)
	} else {
		call = overGRPC(kind, addresses)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if answer, err := call(); err != nil {
			fmt.Printf("%q\n", err)
		} else {
			fmt.Printf("%s\n", answer)
		}
	}
}
