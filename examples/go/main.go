// Protects photos through a Sfumato server, and writes a JPEG crop for each protected face.
//
//	protect -server 127.0.0.1:50051 -out crops photo.jpg ...
//
// It reads SFUMATO_TOKEN and SFUMATO_KEY. docs/clients.md says how to generate the stubs.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "sfumato/v1"
)

func main() {
	server := flag.String("server", "127.0.0.1:50051", "the server's HOST:PORT")
	out := flag.String("out", "crops", "the folder for the crops")
	ca := flag.String("tls-ca", "", "use TLS, and trust this PEM file")
	allowInsecure := flag.Bool("allow-insecure", false, "send faces in clear beyond loopback")
	flag.Parse()
	log.SetFlags(0)

	local := isLoopback(*server)
	if *ca == "" && !local && !*allowInsecure {
		log.Fatalf("%s is not a loopback address, and without TLS real faces and the token would "+
			"travel in clear: give -tls-ca, or permit it with -allow-insecure", *server)
	}
	security := grpc.WithInsecure()
	if *ca != "" {
		trusted, err := credentials.NewClientTLSFromFile(*ca, "")
		if err != nil {
			log.Fatal(err)
		}
		security = grpc.WithTransportCredentials(trusted)
	}
	// The crops of a crowd can pass gRPC's default limit of 4 MiB.
	roomy := grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64 << 20))
	options := []grpc.DialOption{security, roomy}
	if *ca == "" || local {
		// A proxy from the environment could read a plain link.
		options = append(options, grpc.WithNoProxy())
	}
	connection, err := grpc.Dial(*server, options...)
	if err != nil {
		log.Fatal(err)
	}
	if err := os.MkdirAll(*out, 0o755); err != nil {
		log.Fatal(err)
	}
	client, exitCode := pb.NewSfumatoServiceClient(connection), 0
	for _, photo := range flag.Args() {
		if err := protect(client, photo, *out); err != nil {
			log.Printf("%s: %s", photo, status.Convert(err).Message())
			exitCode = 1
		}
	}
	connection.Close()
	os.Exit(exitCode)
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

func protect(client pb.SfumatoServiceClient, photo, out string) error {
	data, err := os.ReadFile(photo)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if token := os.Getenv("SFUMATO_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	response, err := client.Protect(ctx, &pb.ProtectRequest{
		Image:   &pb.Image{Content: &pb.Image_Encoded{Encoded: data}},
		Options: &pb.Options{Key: []byte(os.Getenv("SFUMATO_KEY"))},
	})
	if err != nil {
		return err
	}
	for number, face := range response.GetResult().GetFaces() {
		if face.GetStatus() != pb.FaceStatus_FACE_STATUS_PROTECTED {
			fmt.Printf("%s: face %d is masked: %s\n", photo, number, face.GetReason())
			continue
		}
		crop := filepath.Join(out, fmt.Sprintf("%s-%d.jpg", filepath.Base(photo), number))
		if err := os.WriteFile(crop, face.GetCrop().GetEncoded(), 0o644); err != nil {
			return err
		}
		fmt.Printf("%s: face %d has quality %.2f: %s\n", photo, number, face.GetQuality(), crop)
	}
	return nil
}
