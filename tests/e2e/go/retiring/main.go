// Retiring is the example's RPC service on grpc-go, Twirp and Connect, and Twirp's own client.
//
// Usage: retiring grpc|twirp|connect|json|twirp-client PORT
//
// A server refuses the action that RETIRED names, and prints a line for each call. Its refusal names
// the action unless SILENT is set. With MAX_BYTES, Connect refuses a larger message. The json server
// answers with what encoding/json has read. The client reads a variant from each line, and prints
// how its call ended.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"github.com/twitchtv/twirp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adload "sordino.test/peers/adload"
)

func refusal() string {
	if os.Getenv("SILENT") != "" {
		return "bad request"
	}
	return "unknown action " + os.Getenv("RETIRED")
}

func refuses(request *adload.DecideRequest) bool {
	fmt.Println(request.PolicyVariant, len(request.Posteriors))
	for _, posterior := range request.Posteriors {
		if strings.EqualFold(posterior.Action.String(), os.Getenv("RETIRED")) {
			return true
		}
	}
	return false
}

// Only Decide is ever called.
type twirpServer struct{ adload.AdLoad }

func (twirpServer) Decide(_ context.Context, request *adload.DecideRequest) (*adload.Decision, error) {
	if refuses(request) {
		return nil, twirp.NewError(twirp.InvalidArgument, refusal())
	}
	return &adload.Decision{}, nil
}

func overConnect(_ context.Context, request *connect.Request[adload.DecideRequest]) (*connect.Response[adload.Decision], error) {
	if refuses(request.Msg) {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New(refusal()))
	}
	return connect.NewResponse(&adload.Decision{}), nil
}

func overGRPC(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var request adload.DecideRequest
	if err := decode(&request); err != nil {
		return nil, err
	}
	if refuses(&request) {
		return nil, status.Error(codes.InvalidArgument, refusal())
	}
	return &adload.Decision{}, nil
}

func serveGRPC(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	methods := []grpc.MethodDesc{{MethodName: "Decide", Handler: overGRPC}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "ads.v1.AdLoad", Methods: methods}, nil)
	return server.Serve(listener)
}

// serveConnect speaks Connect's own protocol, and gRPC over HTTP/2 without TLS.
func serveConnect(address string) error {
	maxBytes, _ := strconv.Atoi(os.Getenv("MAX_BYTES"))
	handler := connect.NewUnaryHandler("/ads.v1.AdLoad/Decide", overConnect, connect.WithReadMaxBytes(maxBytes))
	server := http.Server{Addr: address, Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return server.ListenAndServe()
}

func echoJSON(writer http.ResponseWriter, request *http.Request) {
	var read struct {
		Context struct {
			Device string `json:"device"`
		} `json:"context"`
		Posteriors map[string]struct {
			Alpha float64 `json:"alpha"`
		} `json:"posteriors"`
	}
	if err := errors.Join(json.NewDecoder(request.Body).Decode(&read), json.NewEncoder(writer).Encode(read)); err != nil {
		log.Print(err)
	}
}

func call(address string) {
	client := adload.NewAdLoadProtobufClient("http://"+address, &http.Client{})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		_, err := client.Decide(context.Background(), &adload.DecideRequest{PolicyVariant: lines.Text()})
		fmt.Println(err)
	}
}

func main() {
	address := "127.0.0.1:" + os.Args[2]
	switch os.Args[1] {
	case "grpc":
		log.Fatal(serveGRPC(address))
	case "twirp":
		log.Fatal(http.ListenAndServe(address, adload.NewAdLoadServer(twirpServer{})))
	case "connect":
		log.Fatal(serveConnect(address))
	case "json":
		log.Fatal(http.ListenAndServe(address, http.HandlerFunc(echoJSON)))
	default:
		call(address)
	}
}
