package etcdbackend

import (
	"cmp"
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
)

// maxUncompacted is how many revisions a cluster that has never compacted may have, and still
// be taken for a new one. etcd does not tell its settings or its age.
const maxUncompacted = 20_000

func (s *store) Check(ctx context.Context) ([]backend.Warning, error) {
	alarms, err := s.checkAlarms(ctx)
	if err != nil {
		return nil, err
	}
	history, err := s.checkCompaction(ctx)
	return append(alarms, history...), err
}

func (s *store) checkAlarms(ctx context.Context) (warnings []backend.Warning, err error) {
	var reply *pb.AlarmResponse
	err = s.router.call(ctx, repeatable, func(ctx context.Context, cn *conn) (err error) {
		reply, err = pb.NewMaintenanceClient(cn.grpc).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		return err
	})
	if is(err, rpctypes.ErrPermissionDenied) {
		return mayNotRead("alarms"), nil
	}
	for _, alarm := range reply.GetAlarms() {
		warnings = append(warnings, alarmWarning(alarm))
	}
	return warnings, err
}

// checkCompaction reads at the first revision, which any compaction takes away.
func (s *store) checkCompaction(ctx context.Context) ([]backend.Warning, error) {
	s.mu.Lock()
	key := s.readable
	s.mu.Unlock()
	reply, err := s.read(ctx, &pb.RangeRequest{Key: []byte(cmp.Or(key, "\x00")), Revision: 1, CountOnly: true})
	switch {
	case is(err, rpctypes.ErrCompacted):
		return nil, nil
	case is(err, rpctypes.ErrPermissionDenied):
		return mayNotRead("history"), nil
	case err != nil || reply.GetHeader().GetRevision() <= maxUncompacted:
		return nil, err
	}
	return []backend.Warning{{
		Problem: fmt.Sprintf("the cluster has never compacted its %d revisions; each grant adds about 290 bytes, and a full database stops all locks", reply.GetHeader().GetRevision()),
		Fix:     "start every member with --auto-compaction-retention=1h; this warning ends with the first compaction",
	}}, nil
}

func mayNotRead(what string) []backend.Warning {
	return []backend.Warning{{
		Problem: "this user may not read the cluster's " + what,
		Fix:     "run the check once as a user with the root role",
	}}
}

func alarmWarning(alarm *pb.AlarmMember) backend.Warning {
	w := backend.Warning{
		Problem: fmt.Sprintf("member %x has raised the alarm %s, so it refuses new locks", alarm.MemberID, alarm.Alarm),
		Fix:     "replace that member, then run etcdctl alarm disarm",
	}
	if alarm.Alarm == pb.AlarmType_NOSPACE {
		w.Fix = "compact and defragment, run etcdctl alarm disarm, and set --auto-compaction-retention"
	}
	return w
}
