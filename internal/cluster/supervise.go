package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// A coordinator cannot tell a worker that a job has crashed from one that was killed or preempted: both time out.
// So a worker runs as the child of a supervisor, which outlives a crash and reports it, but not a kill.

const (
	supervisedVariable = "STARLING_SUPERVISED_WORKER"
	eventMarker        = "\x00starling-job " // precedes a [jobEvent] on the child's standard error
)

// A jobEvent tells the supervisor that a job has started or ended. An empty Job is the setup of a session.
type jobEvent struct {
	Worker, Session, Job string
	Ended                bool
}

// IsSupervised reports whether [Supervise] has started this process.
func IsSupervised() bool { return os.Getenv(supervisedVariable) != "" }

// FollowSupervisor returns a context that ends when the supervisor is interrupted. If that is killed, this process exits.
func FollowSupervisor(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		for _, err := os.Stdin.Read([]byte{0}); err == nil; _, err = os.Stdin.Read([]byte{0}) {
			cancel()
		}
		cancel()
		os.Exit(1)
	}()
	return ctx
}

// trackJob tells the supervisor, if there is one, that a job has started, and returns a function that says it has ended.
// That must not be deferred, since deferred calls also run when a panic ends the process.
func (w *worker) trackJob(session, job string) (end func()) {
	send := func(ended bool) {
		if IsSupervised() {
			text, _ := json.Marshal(jobEvent{w.self.Name, session, job, ended}) // strings and booleans always marshal
			fmt.Fprintf(os.Stderr, "%s%s\n", eventMarker, text)
		}
	}
	send(false)
	return func() { send(true) }
}

// Supervise runs this program again with the same arguments, and returns its exit status. If that process ends within
// a job, it reports the cause to the job's coordinator, through the cluster that access names.
func Supervise(ctx context.Context, access string, stdout, stderr io.Writer) (status int, err error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	child := exec.Command(program, os.Args[1:]...)
	child.Env, child.Stdout = append(os.Environ(), supervisedVariable+"=1"), stdout
	input, inputErr := child.StdinPipe()
	output, outputErr := child.StderrPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return 0, err
	}
	if err := child.Start(); err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _, _ = input.Write([]byte{0}) })()
	jobs, cause := followOutput(output, stderr)
	if err := child.Wait(); child.ProcessState == nil {
		return 0, err
	}
	if status = child.ProcessState.ExitCode(); status < 0 {
		fmt.Fprintf(stderr, "starling: the worker has ended with %v\n", child.ProcessState)
		status, cause = 1, cmp.Or(cause, "the system may have run out of memory")
	}
	if len(jobs) == 0 {
		return status, nil
	}
	host, _ := os.Hostname() // only for the message
	reason := fmt.Sprintf("a job crashed the worker at %q (%v): %s", host, child.ProcessState, cmp.Or(cause, "it printed no error"))
	return status, reportCrash(context.WithoutCancel(ctx), access, jobs, reason)
}

// followOutput copies a worker's standard error to w until it ends. It returns the jobs that were then running, and
// the line that best explains a crash: the runtime's own message, or else the last since a job started.
func followOutput(output io.Reader, w io.Writer) (jobs map[jobEvent]bool, cause string) {
	jobs = map[jobEvent]bool{}
	lastLine := ""
	for lines, err := bufio.NewReader(output), error(nil); err == nil; {
		var line string
		line, err = lines.ReadString('\n')
		text, encoded, isEvent := strings.Cut(line, eventMarker)
		fmt.Fprint(w, text)
		var event jobEvent
		switch {
		case !isEvent || json.Unmarshal([]byte(encoded), &event) != nil:
			lastLine = cmp.Or(strings.TrimSpace(text), lastLine)
			if cause == "" && (strings.HasPrefix(text, "panic: ") || strings.HasPrefix(text, "fatal error: ")) {
				cause = lastLine
			}
		case event.Ended:
			event.Ended = false
			delete(jobs, event)
		default:
			jobs[event], lastLine = true, ""
		}
	}
	return jobs, cmp.Or(cause, lastLine)
}

func reportCrash(ctx context.Context, access string, jobs map[jobEvent]bool, reason string) error {
	conn, err := Connect(ctx, access, Options{})
	if err != nil {
		return err
	}
	defer conn.Close()
	for job := range jobs { // a coordinator that does not respond has exited, or queues the job again
		_, _ = conn.requestCoordinator(ctx, job.Session, jobResponse{Job: job.Job, Worker: job.Worker, Outcome: outcomeCrashed, Reason: truncateReason(reason)})
	}
	return nil
}
