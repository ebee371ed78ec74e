package fleet_test

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/fleet/tracefile"
)

func fromTrace(t *testing.T, text string) (*fleet.Fleet, error) {
	path := filepath.Join(t.TempDir(), "devices.csv")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return fleet.New(fleet.Config{Trace: path}, 1, strconv.Atoi, tracefile.Read)
}

func TestDistributions(t *testing.T) {
	f, err := fleet.New(fleet.Config{
		Speed:        &fleet.Distribution{Law: &fleet.DistributionSpec{Median: 20, Sigma: 0.5}},
		Bandwidth:    &fleet.Distribution{Law: &fleet.DistributionSpec{Min: new(1.), Max: 4}},
		Availability: &fleet.Distribution{All: 0.3},
	}, 1, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	var logSpeeds, bandwidths, online []float64
	for k := range 20000 {
		d, start := f.At(k, 0), 60*float64(k)
		logSpeeds, bandwidths = append(logSpeeds, math.Log(d.Speed)), append(bandwidths, d.Bandwidth)
		if online = append(online, 0); f.Online(7, start) {
			online[k] = 1
		}
		if f.At(k, 1e6) != d || f.Online(7, start+59) != f.Online(7, start) {
			t.Fatal("a device changed, or its availability did within a period")
		}
	}
	for _, c := range []struct {
		values          []float64
		mean, deviation float64
	}{{logSpeeds, math.Log(20), 0.5}, {bandwidths, 2.5, 3 / math.Sqrt(12)}, {online, 0.3, math.Sqrt(0.21)}} {
		if mean, deviation := stat.MeanStdDev(c.values, nil); math.Abs(mean-c.mean) > 0.02 || math.Abs(deviation-c.deviation) > 0.02 {
			t.Errorf("actual %v ± %v, expected %v ± %v", mean, deviation, c.mean, c.deviation)
		}
	}
}

func TestInvalidDistributions(t *testing.T) {
	for expected, c := range map[string]fleet.Config{
		"speed: found 0":          {Speed: &fleet.Distribution{}},
		"availability: found 1.5": {Availability: &fleet.Distribution{Law: &fleet.DistributionSpec{Min: new(0.), Max: 1.5}}},
		"bandwidth: give either":  {Bandwidth: &fleet.Distribution{Law: &fleet.DistributionSpec{Max: 2, Sigma: 1}}},
		"period: has no effect":   {Period: 5},
	} {
		if _, err := fleet.New(c, 1, nil, nil); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

const clean = "client,time,speed,availability\n0,,5,\n1,10,,0\n1,0,7,1\n1,25,8,1\n"

func TestTrace(t *testing.T) {
	for _, text := range []string{
		clean, strings.ReplaceAll(clean, ",", "\t"), strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "\n", ",\n  \n"),
		"Device survey\n\n" + clean,
		"client,model,time,speed,availability\n0,Pixel 7,,5,\n1,\"S, 9\",10,,0%\n1,,0,7,100%\n1,,25,8,1\n",
		"client;time;speed;availability\n0;;5;\n1;10;;0\n1;0;7,0;1\n1;2,5e1;8;1\n",
		"\ufeffClient, Time, Speed ,availability\r\n0, , 5,\r\n\r\n\"1\",10,,0\r\n1,0,7,1\r\n1,25,8,1\r\n,,,\r\n",
	} {
		f, err := fromTrace(t, text)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			client      int
			time, speed float64
			online      bool
		}{{0, 99, 5, true}, {1, 9.9, 7, true}, {1, 10, 7, false}, {1, 25, 8, true}, {2, 0, 100, true}} {
			if d := f.At(c.client, c.time); d.Speed != c.speed || f.Online(c.client, c.time) != c.online {
				t.Errorf("%+v: actual %+v", c, d)
			}
		}
		if f.NextChange(10) != 25 || f.NextChange(25) != 60 {
			t.Errorf("changes come at %v and %v, expected 25 and 60", f.NextChange(10), f.NextChange(25))
		}
	}
}

func TestInvalidTraces(t *testing.T) {
	for text, expected := range map[string]string{
		"":                            "no header row",
		"device,speed\n0,1":           "no column client",
		"client,sped\n0,1":            `column "sped"`,
		"client;speed\n0;1.500":       "decimals or thousands",
		"client\tspeed\n0\t1,500":     "decimals or thousands",
		"client,time,speed\n0,5":      ":2: the row has 2 cells",
		"client,speed\n":              "no row",
		"client,speed\n0,fast":        `:2: speed: found "fast"`,
		"client,speed\n0,1\n1,NaN":    `:3: speed: found "NaN"`,
		"client,speed\n0,1\n0,2":      ":3: an earlier row",
		"client,speed\nx,1":           ":2:",
		"client,speed\n0,1,5":         ":2:",
		"client,time,speed\n0,-1,1":   ":2: time",
		"client,availability\n0,180%": ":2: availability",
	} {
		if _, err := fromTrace(t, text); err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), "devices.csv") {
			t.Errorf("%q: actual %v, expected the file and %q", text, err, expected)
		}
	}
}

func FuzzTrace(f *testing.F) {
	f.Add(clean)
	f.Fuzz(func(t *testing.T, text string) {
		if devices, err := fromTrace(t, text); err == nil && !(devices.At(1, 20).Speed > 0 && devices.NextChange(20) > 20) {
			t.Errorf("%q gives %+v", text, devices.At(1, 20))
		}
	})
}
