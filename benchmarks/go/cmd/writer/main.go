// Writer creates, updates and deletes the stand-in's events on a real API server, as fast as
// it takes them.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc32"
	"log"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"kubetide/benchmarks/events"
	"kubetide/benchmarks/ledger"
)

const workers = 8

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig of a cluster that is there to be filled")
	count := flag.Int("events", 1000, "how many creates and updates to make")
	path := flag.String("ledger", "", "the file to record them in")
	flag.Parse()

	file, err := clientcmd.LoadFromFile(*kubeconfig)
	check(err)
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	check(err)
	config.QPS, config.ContentType, config.Timeout = -1, "application/json", time.Minute
	client := corev1.NewForConfigOrDie(config).RESTClient()
	for i := 1; i < events.Namespaces; i++ {
		body := fmt.Appendf(nil, `{"metadata":{"name":%q}}`, events.Namespace(i))
		err := client.Post().Resource("namespaces").Body(body).Do(context.Background()).Error()
		if !errors.IsAlreadyExists(err) {
			check(err)
		}
	}

	// All changes to one event go to one worker, so that they stay in order.
	var queues [workers][]events.Change
	generator := events.NewGenerator(1)
	generator.Capacity = 500
	for range *count {
		for _, change := range generator.Next(nil, time.Now()) {
			worker := crc32.ChecksumIEEE([]byte(change.Name)) % workers
			queues[worker] = append(queues[worker], change)
		}
	}
	var written [workers][]ledger.Entry
	var group sync.WaitGroup
	for worker, queue := range queues {
		group.Go(func() { written[worker] = write(client, queue) })
	}
	group.Wait()
	entries := slices.Concat(written[:]...)
	slices.SortFunc(entries, func(a, b ledger.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
	check(ledger.Write(*path, entries))
}

func write(client rest.Interface, changes []events.Change) (entries []ledger.Entry) {
	for _, change := range changes {
		var request *rest.Request
		switch change.Type {
		case events.Added:
			request = client.Post().Body(change.Request())
		case events.Modified:
			request = client.Patch(types.MergePatchType).Name(change.Name).Body(change.Request())
		case events.Deleted:
			request = client.Delete().Name(change.Name)
		}
		sent := time.Now().UnixNano()
		body, err := request.Namespace(change.Namespace).Resource("events").DoRaw(context.Background())
		if err != nil {
			log.Fatalf("%v: %s", err, body)
		}
		if change.Type != events.Deleted {
			var stored struct {
				Metadata struct {
					ResourceVersion int64 `json:",string"`
				}
			}
			check(json.Unmarshal(body, &stored))
			entries = append(entries, ledger.Entry{
				Revision: stored.Metadata.ResourceVersion, Namespace: change.Namespace, SentNano: sent,
			})
		}
	}
	return entries
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
